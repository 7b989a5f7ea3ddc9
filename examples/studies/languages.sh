#!/usr/bin/env bash
# Does UID lower perplexity? Ten languages, both regularizers, and beta chosen on dev from the paper's seven.
source "$(dirname "$0")/../study.sh"
for language in ${LANGUAGES:-cs de en es fi fr id sw tl tr}; do
  [ -e "$examples/languages/$language.sh" ] || fail "LANGUAGES holds $language, which has no recipe"
  add_corpus "$language" "languages/$language"
done
study languages --samples 0 "$@"
