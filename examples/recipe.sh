# shellcheck shell=bash
# What all recipes share: prepare a corpus, train a baseline and UID models, and compare them.
# A recipe sets what is particular to it, sources this file, and calls `recipe "$@"`.
# docs/recipes.md lists the settings. This must run on macOS's bash 3.2.
set -euo pipefail

say() { printf '%s\n' "$@" >&2; }
fail() {
  say "${0##*/}: $1"
  exit 1
}
fail_with_log() {
  tail -n 12 "$2" | cut -c 1-400 >&2
  fail "$1 failed; the full log is $2"
}

# Use the environment that the user has activated, or else the project's own.
root=
if ! command -v uid-lm >/dev/null; then
  root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
  "$root/scripts/install.sh"
  PATH=$root/.venv/bin:$PATH
fi
python=$(dirname "$(command -v uid-lm)")/python
[ -x "$python" ] || python=python3

# Before anything is trained, since the baseline may take days.
check_settings() {
  local flag
  for flag in "$@"; do
    case ${flag%%=*} in
    --uid-beta | --uid-regularizer | --save-dir) fail "a recipe sets $flag itself: use BETA, REGULARIZERS or OUT" ;;
    esac
  done
  [[ $beta =~ ^-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE]-?[0-9]+)?$ ]] || fail "BETA must be a number such as 0.01, not $beta"
  for flag in $regularizers; do
    case "$flag $*" in
    variance\ * | local[-_]consistency\ * | max\ * | squared\ * | *--user-dir*) ;;
    *) fail "REGULARIZERS may hold variance, local_consistency, max and squared, but not $flag" ;;
    esac
  done
}

has_gpu() { [[ $(uid-lm preset paper) == *--distributed-world-size* ]]; } # which is there once a GPU is

choose_preset() {
  [ -z "${PRESET:-}" ] || return 0
  PRESET=paper
  if ! has_gpu; then
    PRESET=small
    say "There is no GPU, and on a CPU the paper's size would take months: using PRESET=small."
  fi
}

choose_settings() {
  local word preset
  choose_preset
  if [ -n "${TEXT:-}" ]; then
    name=$name-$(basename "$TEXT" | tr -c 'A-Za-z0-9._\n-' _)
    corpus=("$TEXT")
  elif [ "$PRESET" != paper ] && [ -z "${MAX_WORDS:-}" ] && [ -n "${updates:-}" ]; then
    MAX_WORDS=200000
    say "Training on 200,000 words from all over the corpus, with 25,000 each for dev and test (see MAX_WORDS)."
  fi
  OUT=${OUT:-runs/$name-$PRESET}
  data=$OUT/data

  preset=$(uid-lm preset "$PRESET" --lines)
  preset_flags=()
  while IFS= read -r word; do preset_flags+=("$word"); done <<<"$preset"
  user_dir=${preset_flags[1]}
  # What is pinned leaves out the machine's part, so that a run can go on with other cards or paths.
  portable_preset=$(CUDA_VISIBLE_DEVICES='' uid-lm preset "$PRESET" --lines | sed 1,2d)
  train_flags=(--log-format simple --log-interval 1000)
  [ "$PRESET" = paper ] || updates=
  if [ -n "${updates:-}" ]; then train_flags+=(--max-update "$updates"); fi
  train_flags+=("$@")

  # The authors test with 400 of a block's 512 tokens as context. Other blocks keep that share.
  local block
  block=$(printf '%s\n' "$preset" "$@" | tr '=' '\n' | grep -A 1 -x -e --tokens-per-sample | tail -n 1)
  window=${window:-$((block * 400 / 512))}
}

claim_folder() {
  case $OUT in *[:,]*) fail "fairseq cannot read a path with a colon or a comma: set OUT to another folder" ;; esac
  mkdir -p "$OUT"
  exec 9>"$OUT/.lock"
  # macOS has no flock command.
  case $("$python" -c 'import fcntl; fcntl.flock(9, fcntl.LOCK_EX | fcntl.LOCK_NB)' 2>&1) in
  *BlockingIOError*) fail "another recipe is running in $OUT" ;;
  esac
}

# Stop if a step was begun with other settings than it has now, and else note them.
pin_settings() {
  local file=$1 now
  shift
  now=$(printf '%s\n' "$@" | tr '\n' ' ' | sed 's/ --/|--/g' | tr '|' '\n')
  if [ -e "$file" ] && [ "$(cat "$file")" != "$now" ]; then
    diff "$file" - <<<"$now" | sed -n 's/^</  then:/p; s/^>/  now: /p' >&2 || true
    fail "$(dirname "$file") was made with other settings or data. Set OUT to a new folder, or delete that one."
  fi
  echo "$now" >"$file.new" && mv "$file.new" "$file"
}

prepare() {
  say "" "== Preparing the text"
  local flags=(--lang "${TEXT_LANG:-$language}") extra
  if [ -n "${VOCABULARY:-}" ]; then
    flags+=(--tokenizer "$VOCABULARY")
  elif [ -n "${SUBWORDS:-}" ]; then
    flags+=(--subwords "$SUBWORDS")
  fi
  if [ -n "${MAX_WORDS:-}" ]; then flags+=(--max-words "$MAX_WORDS"); fi
  if [ "$PRESET" != paper ] && [ -z "${TEXT:-}" ]; then flags+=(--max-eval-words 25000); fi
  for extra in ${PREPARE_FLAGS:-}; do flags+=("$extra"); done
  uid-lm prepare "${corpus[@]}" --out "$data" "${flags[@]}" | sed '/^Next, run:/,$d' >&2 ||
    fail "uid-lm prepare stopped. A recipe takes its flags from PREPARE_FLAGS, and its folder from OUT."
}

preprocess() {
  local flags=(--nwordssrc "${vocabulary:-64000}") borrowed=''
  if [ -n "${VOCABULARY:-}" ]; then
    flags=(--srcdict "$VOCABULARY/dict.txt") borrowed=$(cksum <"$VOCABULARY/dict.txt")
  elif [ -e "$data/pieces.txt" ]; then
    flags=(--srcdict "$data/pieces.txt")
  elif [ "$PRESET" != paper ] || [ -n "${TEXT:-}${MAX_WORDS:-}" ]; then
    # A small text never fills the vocabulary, and a model that has never seen <unk> cannot predict it.
    flags+=(--thresholdsrc 2)
  fi
  local finished=$data/preprocess.done
  [ -e "$finished" ] || rm -f "$data/dict.txt" "$data/preprocess.settings"
  pin_settings "$data/preprocess.settings" "${flags[@]##*/}" ${borrowed:+"$borrowed"}
  [ -e "$finished" ] && return

  fairseq-preprocess --only-source "${flags[@]}" --destdir "$data" --workers "$(getconf _NPROCESSORS_ONLN)" \
    --trainpref "$data/train.txt" --validpref "$data/valid.txt" --testpref "$data/test.txt" \
    >"$OUT/preprocess.log" 2>&1 || fail_with_log fairseq-preprocess "$OUT/preprocess.log"
  touch "$finished"
}

show_progress() {
  local line pattern='\| (valid|train_inner) \| epoch 0*([0-9]+).* ppl[ =]([^ ,]+).* num_updates[ =]([0-9]+)'
  while IFS= read -r line; do
    if [[ $line =~ $pattern ]]; then
      printf '  epoch %3d  update %6d' "${BASH_REMATCH[2]}" "${BASH_REMATCH[4]}" >&2
      if [ "${BASH_REMATCH[1]}" = valid ]; then say "  dev perplexity ${BASH_REMATCH[3]}"; else say ""; fi
    fi
  done
}

train() {
  local model=$OUT/$1
  say "== Training $1"
  shift
  mkdir -p "$model"
  [ -e "$model/checkpoint_best.pt" ] || rm -f "$model/train.done"
  [ -e "$model/train.done" ] || [ -e "$model/checkpoint_last.pt" ] || rm -f "$model/train.settings"
  pin_settings "$model/train.settings" "data $(cat "$data/dict.txt" "$data"/*.bin | cksum)" \
    "$portable_preset" "${train_flags[@]}" "$@"

  if [ -e "$model/train.done" ]; then
    say "  already trained"
  else
    rm -f "$model"/test-*.log
    fairseq-train "$data" "${preset_flags[@]}" "${train_flags[@]}" "$@" --save-dir "$model" 2>&1 |
      tee -a "$model/train.log" | show_progress || fail_with_log fairseq-train "$model/train.log"
    touch "$model/train.done"
  fi
}

train_and_evaluate() {
  train "$@"
  local model=$OUT/$1
  local log=$model/test-context-$window.log
  local evaluate=(fairseq-eval-lm "$data" --user-dir "$user_dir" --task uid_language_modeling
    --path "$model/checkpoint_best.pt")
  if [ "$window" != 0 ]; then evaluate+=(--context-window "$window"); fi
  if [ ! -e "$log" ]; then
    "${evaluate[@]}" >"$log.new" 2>&1 || fail_with_log fairseq-eval-lm "$log.new"
    mv "$log.new" "$log"
  fi
  say "  test perplexity $(sed -n 's/.*Perplexity: //p' "$log")" ""
  checkpoints+=("$model/checkpoint_best.pt")
  commands+=("$(printf ' %q' "${evaluate[@]}")")
}

recipe() {
  local beta=${BETA:-0.01} regularizers
  regularizers=$(echo "${REGULARIZERS:-variance local_consistency}" | tr , ' ')
  check_settings "$@"
  choose_settings "$@"
  claim_folder
  prepare
  preprocess
  if [ -n "${DATA_ONLY:-}" ]; then # for a study, which trains for as many updates
    echo "${updates:-none}"
    return
  fi

  local regularizer checkpoints=() commands=()
  train_and_evaluate baseline --uid-beta 0
  for regularizer in $regularizers; do
    train_and_evaluate "$regularizer-$beta" --uid-regularizer "$regularizer" "--uid-beta=$beta"
  done

  say "== Comparing, on the test split"
  uid-lm compare "${checkpoints[@]}" --data "$data" --context-window "$window" >"$OUT/comparison.new"
  mv "$OUT/comparison.new" "$OUT/comparison.txt"
  if [ -n "${brief:-}" ]; then
    sed '/^$/q' "$OUT/comparison.txt"
    echo "Intervals and tests are in $OUT/comparison.txt. One pair of models cannot show the variance between seeds."
  else
    cat "$OUT/comparison.txt"
  fi
  echo
  echo "To evaluate a model again${root:+, after \`source $(printf %q "$root")/.venv/bin/activate\`}:"
  printf ' %s\n' "${commands[@]}"
}
