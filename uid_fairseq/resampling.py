"""Paired tests on two models' sums over the same runs of sentences. It needs NumPy alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

RESAMPLES = 10_000

Sums = Mapping[str, Sequence[float]]  # for each quantity, its sum over each run
Statistics = Callable[[Mapping[str, Any]], Mapping[str, Any]]  # of the quantities' totals


@dataclass(frozen=True)
class Difference:
    """The other model's value less the baseline's."""

    baseline: float
    other: float
    difference: float
    low: float  # of the 95% paired bootstrap interval
    high: float
    p_value: float  # of the two-sided paired permutation test


def paired_test(
    baseline: Sums, other: Sums, statistics_of: Statistics, resamples: int = RESAMPLES, seed: int = 1
) -> dict[str, Difference]:
    """The bootstrap draws runs with replacement. The test swaps the two models' sums within runs."""
    names = [name for name in baseline if name in other]
    a, b = (np.array([sums[name] for name in names]).T for sums in (baseline, other))  # (runs, quantities)
    runs, generator = len(a), np.random.default_rng(seed)

    def of(totals: np.ndarray) -> Mapping[str, Any]:
        return statistics_of(dict(zip(names, totals.T, strict=True)))

    def differences(totals_a: np.ndarray, totals_b: np.ndarray) -> dict[str, np.ndarray]:
        after = of(totals_b)
        return {name: after[name] - before for name, before in of(totals_a).items()}

    exact = 2**runs <= resamples
    every_swap = np.arange(2**runs)[:, None] >> np.arange(runs) & 1 if exact else None
    drawn, moved = [], []
    for start in range(0, resamples, 1000):  # in parts, so that memory does not grow with runs x resamples
        size = min(1000, resamples - start)
        drawn.append(generator.multinomial(runs, np.full(runs, 1 / runs), size) @ np.hstack([a, b]))
        swaps = (
            generator.integers(2, size=(size, runs))
            if every_swap is None
            else every_swap[start : start + size]
        )
        moved.append(swaps @ (b - a))
    bootstrap = differences(*np.hsplit(np.vstack(drawn), 2))
    null = differences(a.sum(0) + np.vstack(moved), b.sum(0) - np.vstack(moved))

    found = {}
    before, after = of(a.sum(0)), of(b.sum(0))
    for name in before:
        observed = float(after[name] - before[name])
        # Rounding must not part the observed difference from its equals.
        extreme = np.count_nonzero(abs(null[name]) >= abs(observed) - 1e-12 * abs(before[name]))
        p_value = extreme / 2**runs if exact else (extreme + 1) / (resamples + 1)
        low, high = np.percentile(bootstrap[name], [2.5, 97.5]).tolist()
        found[name] = Difference(float(before[name]), float(after[name]), observed, low, high, p_value)
    return found
