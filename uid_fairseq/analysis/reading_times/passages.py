"""A model's surprisal for words that come one a row, each read after the rest of its text."""

import re
from collections.abc import Iterator
from itertools import accumulate, count

import pandas as pd
from sentencex import segment

from uid_fairseq.analysis.model import Model
from uid_fairseq.analysis.scoring import MAX_LINE_LENGTH, Scoring, score_lines
from uid_fairseq.analysis.segments import UNSPACED


def score_words(model: Model, words: pd.DataFrame, lang: str) -> pd.DataFrame:
    """The columns of `uid-lm score` for each row of `words`, which has `text` and `word` in reading order."""
    # As regions, since a row may hold two words, or a word of a script without spaces.
    letters = set("".join(words["word"]))
    mark = next(chr(code) for code in count(0xF0000) if chr(code) not in letters)
    lines = (
        line
        for _, text in words.groupby("text", sort=False)["word"]
        for line in (*(_line(sentence, mark) for sentence in sentences(text.tolist(), lang)), "")
    )
    scoring = Scoring(running_context=model.break_mode != "eos", regions=mark)
    return pd.DataFrame(row for rows in score_lines(model, lines, scoring) for row in rows)


def _line(words: list[str], mark: str) -> str:
    """Bare marks beside a script without spaces would run all the words together, for one Japanese name."""
    unspaced = sum(bool(re.search(UNSPACED, word)) for word in words)
    return (f" {mark} " if 0 < unspaced < len(words) / 2 else mark).join(words)


def sentences(words: list[str], lang: str) -> Iterator[list[str]]:
    """The model saw </s> after every sentence in training, and would be misled without it."""

    def letters(text: str) -> int:
        return len("".join(text.split()))

    ends = set(accumulate(map(letters, segment(lang, " ".join(words)))))
    sentence: list[str] = []
    length = 0
    for word, end in zip(words, accumulate(map(letters, words)), strict=True):
        sentence.append(word)
        length += len(word) + 1
        if end in ends or length > MAX_LINE_LENGTH / 2:
            yield sentence
            sentence, length = [], 0
    if sentence:
        yield sentence
