"""From paired timings to a ratio, an interval and a verdict."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

from syncbench._record.result import Ratio

CONFIDENCE = 0.95
_STUDENTS_T = {2: 12.706, 3: 4.303, 4: 3.182, 5: 2.776}
"""By the number of pairs. With so few, even the whole range of the ratios is no 95% interval."""
_NOISE_BAND = 0.01
"""A change counts only when its whole interval lies further than this from 1."""
_CHANGE_WORTH_FINDING = 0.05
"""An interval that cannot rule out a change of this size says nothing."""


def paired_ratio(reference: Sequence[float], variant: Sequence[float]) -> Ratio | None:
    """The median of `variant[i] / reference[i]`. None when the clock was too coarse to time a block.

    The interval is the sign test's. It assumes nothing of the noise, which has long tails on a GPU.
    Under 6 pairs it is Student's, which takes the noise to be normal: fair only for medians of many steps.
    """
    if len(reference) < 2:
        raise ValueError(f"an interval needs at least 2 pairs, not {len(reference)}")
    if min(*reference, *variant) <= 0:
        return None
    ratios = sorted(time / base for base, time in zip(reference, variant, strict=True))
    if len(ratios) in _STUDENTS_T:
        logarithms = [math.log(ratio) for ratio in ratios]
        middle = statistics.fmean(logarithms)
        reach = _STUDENTS_T[len(ratios)] * statistics.stdev(logarithms) / math.sqrt(len(ratios))
        low, high = math.exp(middle - reach), math.exp(middle + reach)
    else:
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
