#!/usr/bin/env bash
# How do perplexity and surprisal variance move with beta? English, with one seed.
source "$(dirname "$0")/../study.sh"
add_corpus en languages/en
study beta-curve --betas -0.01 0.01 0.03 0.05 0.07 0.09 --seeds 1 --samples 0 "$@"
