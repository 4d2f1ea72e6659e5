"""From paired timings to a ratio, an interval and a verdict."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

from syncbench._record.result import Ratio

CONFIDENCE = 0.95
FEWEST_PAIRS = 6
"""With fewer, even the whole range of the ratios is no 95% interval."""
_NOISE_BAND = 0.01
"""A change counts only when its whole interval lies further than this from 1."""
_CHANGE_WORTH_FINDING = 0.05
"""An interval that cannot rule out a change of this size says nothing."""


def paired_ratio(reference: Sequence[float], variant: Sequence[float]) -> Ratio | None:
    """The median of `variant[i] / reference[i]`. None when the clock was too coarse to time a block.

    The interval is the sign test's. It assumes nothing of the noise, which has long tails on a GPU.
    """
    if len(reference) < FEWEST_PAIRS:
        raise ValueError(f"a 95% interval needs at least {FEWEST_PAIRS} pairs, not {len(reference)}")
    if min(*reference, *variant) <= 0:
        return None
    ratios = sorted(time / base for base, time in zip(reference, variant, strict=True))
    outside = _ratios_outside_each_end(len(ratios))
    low, high = ratios[outside], ratios[-1 - outside]
    return Ratio(median=statistics.median(ratios), low=low, high=high, verdict=_verdict(low, high))


def _ratios_outside_each_end(pairs: int) -> int:
    """Each ratio falls below the true median like a coin toss, so the binomial tail gives the bounds."""
    outside, tail = 0, 1 + pairs
    while 2 * tail / 2**pairs <= 1 - CONFIDENCE:
        outside += 1
        tail += math.comb(pairs, outside + 1)
    return outside


def _verdict(low: float, high: float) -> Literal["faster", "slower", "within noise", "inconclusive"]:
    if high < 1 - _NOISE_BAND:
        return "faster"
    if low > 1 + _NOISE_BAND:
        return "slower"
    if low > 1 - _CHANGE_WORTH_FINDING and high < 1 + _CHANGE_WORTH_FINDING:
        return "within noise"
    return "inconclusive"
