"""How many times as fast one call is as another, and how sure that figure is."""

import math
from collections.abc import Sequence
from statistics import median
from typing import TypedDict

CONFIDENCE = 0.99
FEWEST_ROUNDS = 8  # with fewer, not even the whole range of the rounds has that confidence


class Ratio(TypedDict):
    times_as_fast: float
    interval: tuple[float, float]


def ratio(theirs: Sequence[float], ours: Sequence[float]) -> Ratio:
    """Compare the seconds that two calls took in each of the same rounds.

    The figure is the median of the rounds' ratios, and its interval is that of the sign test. The
    test assumes nothing of the noise but that a round is as likely to err high as low, so a few
    interrupted rounds cannot move it far.
    """
    ratios = sorted(a / b for a, b in zip(theirs, ours, strict=True))
    count = len(ratios)
    if count < FEWEST_ROUNDS:
        raise ValueError(f"an interval needs {FEWEST_ROUNDS} rounds, and there are {count}")

    def chance_of_missing(dropped: int) -> float:
        """That the true median lies outside the ratios, once so many are dropped at each end."""
        outcomes: int = 2**count
        return 2 * sum(math.comb(count, below) for below in range(dropped + 1)) / outcomes

    dropped = 0
    while chance_of_missing(dropped + 1) <= 1 - CONFIDENCE:
        dropped += 1
    return Ratio(times_as_fast=median(ratios), interval=(ratios[dropped], ratios[-1 - dropped]))


def written(found: Ratio, digits: int = 2) -> str:
    low, high = found["interval"]
    figure = f"{found['times_as_fast']:.{digits}f}"
    verdict = "no measurable difference" if low <= 1 <= high else figure
    return f"{verdict} ({low:.{digits}f} to {high:.{digits}f})"
