#!/usr/bin/env bash
# Is a UID model's text longer and more varied? 10,000 samples from each English model.
# The models are those of languages.sh, and are trained here only if it has not trained them.
source "$(dirname "$0")/../study.sh"
add_corpus en languages/en
study languages --samples 10000 "$@"
