#!/usr/bin/env bash
# Is the gain larger with less data, and does label smoothing give it too? English, cut to several sizes.
source "$(dirname "$0")/../study.sh"
if [ "$PRESET" = paper ]; then
  SIZES=${SIZES:-2000000 4000000 6000000 8000000 12000000 16000000 24000000 32000000}
fi

# Every size takes the vocabulary of the largest, so that their perplexities compare.
largest=
for size in $(echo "${SIZES:-25000 50000 100000 200000}" | tr ' ' '\n' | sort -rnu); do
  add_corpus "en-$size" languages/en MAX_WORDS="$size" VOCABULARY="$largest"
  largest=${largest:-$OUT/corpora/en-$size/data}
done

if [ -n "${WMT06:-}" ]; then add_corpus wmt06 wmt06; else say "" "Leaving out WMT'06, since WMT06 is not set."; fi
if [ -z "${TEXTS:-}" ]; then add_corpus wikitext-103 wikitext-103; fi
study data-size --regularizers variance --label-smoothing 0.01 0.05 0.1 --samples 0 "$@"
