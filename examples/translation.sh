#!/usr/bin/env bash
# Usage: translation.sh SOURCE TARGET [fairseq-train flags]
# Trains a baseline and UID translation models on two files that are aligned line by line, and compares
# their BLEU. docs/translation.md lists the settings. This must run on macOS's bash 3.2.
source "$(dirname "$0")/recipe.sh"
export PYTHONUTF8=1 # translations may be of any script, whatever the locale

choose_model() {
  if [ -z "${PRESET:-}" ]; then
    PRESET=base
    if ! has_gpu; then
      PRESET=small
      say "There is no GPU: using PRESET=small."
    fi
  fi
  case $PRESET in
  base) train_flags=(--lr 0.0007 --warmup-updates 4000 --max-tokens 8192) ;; # 6 + 6 layers, 512 wide
  small) train_flags=(--lr 0.002 --warmup-updates 400 --max-tokens 2048 --num-workers 0
    --encoder-layers 3 --decoder-layers 3 --encoder-embed-dim 128 --encoder-ffn-embed-dim 512
    --encoder-attention-heads 4 --decoder-attention-heads 4) ;;
  *) fail "for translation, PRESET is base or small, not $PRESET" ;;
  esac
  train_flags+=(--task translation --source-lang src --target-lang tgt
    --arch transformer --encoder-normalize-before --decoder-normalize-before --share-all-embeddings --dropout 0.1
    --criterion uid_regularized_cross_entropy --label-smoothing 0.1
    --optimizer adam --adam-betas "0.9,0.98" --weight-decay 0.0001 --lr-scheduler inverse_sqrt --warmup-init-lr 1e-7
    --patience 5 --max-epoch 100 --no-epoch-checkpoints --distributed-world-size 1
    --required-batch-size-multiple 1 # or fairseq drops the last batch
    --log-format simple --log-interval 1000)
  user_dir=$(uid-lm preset small --lines | sed -n 2p)
  preset_flags=(--user-dir "$user_dir") portable_preset=
}

# Runs the Python on standard input. A mistake of the user's is one line, in this script's terms.
run_python() {
  "$python" -c '
import sys
from pathlib import Path
from uid_fairseq.corpora.parallel import prepare_parallel, translations
from uid_fairseq.errors import UserError
try:
    exec(sys.stdin.read())
except UserError as error:
    sys.exit(f"translation.sh: {error}".replace("--subwords", "SUBWORDS").replace("--encoding", "ENCODING"))
' "$@"
}

prepare_pairs() {
  say "== Preparing the text"
  local settings=("--source $(cksum <"$1")" "--target $(cksum <"$2")"
    "--subwords ${SUBWORDS:-default}" "--encoding ${ENCODING:-utf-8}")
  if [ -e "$data" ]; then
    [ -e "$data/parallel.settings" ] || fail "$data was not made by this recipe: set OUT to another folder"
    pin_settings "$data/parallel.settings" "${settings[@]}"
  else
    local new=$OUT/.partial-data
    rm -rf "$new" && mkdir "$new"
    run_python "$1" "$2" "$new" "${SUBWORDS:-}" "${ENCODING:-utf-8}" >"$new/summary.txt" <<'PYTHON'
*paths, subwords, encoding = sys.argv[1:]
corpus = prepare_parallel(*map(Path, paths), int(subwords) if subwords else None, encoding)
print("  pairs:", ", ".join(f"{pairs:,} in {split}" for split, pairs in corpus.pairs.items()))
print(f"  joint subwords: {corpus.subwords:,}")
for reason, pairs in corpus.dropped.items():
    print(f"  dropped: {pairs:,} {reason}")
PYTHON
    fairseq-preprocess --source-lang src --target-lang tgt --joined-dictionary --srcdict "$new/dict.txt" \
      --trainpref "$new/train" --validpref "$new/valid" --testpref "$new/test" \
      --destdir "$new" --workers "$(getconf _NPROCESSORS_ONLN)" \
      >"$OUT/preprocess.log" 2>&1 || fail_with_log fairseq-preprocess "$OUT/preprocess.log"
    pin_settings "$new/parallel.settings" "${settings[@]}"
    mv "$new" "$data"
  fi
  cat "$data/summary.txt" >&2

  # Sinusoids go on for ever, so the model can make room for the longest test pair and its translation.
  positions=$(awk 'BEGIN { n = 1024 } 2 * NF + 32 > n { n = 2 * NF + 32 } END { print n }' \
    "$data/test.src" "$data/test.tgt")
  limits=(--max-source-positions "$positions" --max-target-positions "$positions")
}

train_and_translate() {
  train "$@"
  local model=$OUT/$1
  local log=$model/test-generate.log
  if [ ! -e "$log" ]; then
    say "  translating the test split"
    fairseq-generate "$data" --user-dir "$user_dir" --task translation --source-lang src --target-lang tgt \
      --path "$model/checkpoint_best.pt" --beam 5 --max-len-a 2 --max-len-b 20 "${limits[@]}" \
      --max-tokens $((2 * positions)) --required-batch-size-multiple 1 --num-workers 0 \
      >"$log.new" 2>&1 || fail_with_log fairseq-generate "$log.new"
    mv "$log.new" "$log"
  fi
  run_python "$log" "$data" >"$model/test.new" <<<'print(*translations(*map(Path, sys.argv[1:])), sep="\n")'
  mv "$model/test.new" "$model/test.hyp"
}

compare() {
  local model flag systems=(baseline/test.hyp) flags=(--confidence)
  for model in "$@"; do
    if cmp -s "$model/test.hyp" baseline/test.hyp; then # to which sacrebleu would give p = 0.001
      echo "$model translates every sentence as the baseline does, so there is no difference to test."
    else
      systems+=("$model/test.hyp") flags=(--paired-bs)
    fi
  done
  for flag in ${SACREBLEU_FLAGS:-}; do flags+=("$flag"); done
  NO_COLOR=1 sacrebleu data/test.ref --input "${systems[@]}" --metrics bleu chrf --format text --quiet "${flags[@]}"
}

[ $# -ge 2 ] || fail "give two files, aligned line by line: translation.sh SOURCE TARGET [fairseq-train flags]"
source_text=$1 target_text=$2
shift 2
for file in "$source_text" "$target_text"; do
  [[ -f $file && -r $file ]] || fail "$file is not a file that can be read"
done
[[ ${SUBWORDS:-} =~ ^[0-9]*$ ]] || fail "SUBWORDS must be a whole number such as 8000, not $SUBWORDS"
beta=${BETA:-0.01}
regularizers=$(echo "${REGULARIZERS:-variance}" | tr , ' ')
check_settings "$@"
choose_model
OUT=${OUT:-runs/translation-$PRESET}
data=$OUT/data
claim_folder
prepare_pairs "$source_text" "$target_text"

train_flags+=("${limits[@]}" "$@")
models=()
train_and_translate baseline --uid-beta 0
for regularizer in $regularizers; do
  train_and_translate "$regularizer-$beta" --uid-regularizer "$regularizer" "--uid-beta=$beta"
  models+=("$regularizer-$beta")
done

say "== Comparing, on the test split"
(CDPATH='' cd -- "$OUT" && compare "${models[@]}") >"$OUT/comparison.new"
mv "$OUT/comparison.new" "$OUT/comparison.txt"
cat "$OUT/comparison.txt"
echo
echo "Intervals and tests resample sentences. One pair of models cannot show the variance between seeds."
