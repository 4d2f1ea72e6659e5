"""What a second run of the same code, with its clocks skewed, can excuse."""

_STANDS_OUT = 30
"""The skewed clocks run 1000 times as fast. This leaves as wide a margin for a busy machine as for chance."""


def follows_the_clock(first: float, skewed: float, spread: float, change: float | None, step: float) -> bool:
    """From a value's size in both runs, the distance between those, and the distance to the changed code's.

    A duration or a rate is of another magnitude in the skewed run. A time stamp is far ahead there.
    `step` is the worth of its last place: a count that goes from 0 to 2 is not of another magnitude.
    """
    is_scaled = max(first, skewed) > _STANDS_OUT * (min(first, skewed) or step)
    return is_scaled or (first > 1e4 and change is not None and spread > _STANDS_OUT * change)


def spread_factor(values: int) -> float:
    """How many times the spread of two runs a third must be off. A few values agree closely by chance."""
    return max(5.0, float(1e4 ** (1 / max(values, 1))))
