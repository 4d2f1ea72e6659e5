"""A timeline of bounded size, however many kernels and waits there were."""

from collections.abc import Iterable
from itertools import groupby

from syncbench._events import Sync
from syncbench._record.result import Span, Timeline, site_label

STEPS_SHOWN = 3
_MOST_SPANS = 1000
"""In each lane: about one for each pixel of a plot."""

Interval = tuple[float, float]


def label(sync: Sync) -> str:
    """The name of the site that holds this wait."""
    return site_label(sync.file, sync.line, sync.op, sync.annotation)


def union(intervals: Iterable[Interval]) -> list[Interval]:
    """The same time, as sorted and disjoint intervals."""
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if not merged or start > merged[-1][1]:
            merged.append((start, end))
        elif end > merged[-1][1]:
            merged[-1] = (merged[-1][0], end)
    return merged


def timeline(
    host_end_us: float, waits: Iterable[Span], work: Iterable[Interval], steps: Iterable[Span]
) -> Timeline:
    return Timeline(
        host_end_us=round(host_end_us, 3),
        waits=[_rounded(wait) for wait in _thinned(sorted(waits, key=lambda wait: wait.start_us))],
        device=[_rounded(Span(*interval)) for interval in _coarsened(union(work))],
        steps=[_rounded(step) for step in steps],
    )


def _thinned(waits: list[Span]) -> list[Span]:
    """Push together the waits that start within one pixel, under the name of the longest."""
    if len(waits) <= _MOST_SPANS:
        return waits
    pixel_us = (waits[-1].start_us - waits[0].start_us) / _MOST_SPANS or 1
    pixels = groupby(waits, key=lambda wait: (wait.start_us - waits[0].start_us) // pixel_us)
    return [_pushed_together(list(pixel)) for _, pixel in pixels]


def _pushed_together(waits: list[Span]) -> Span:
    """Their length is kept, or a host that waits often and briefly would seem never to wait."""
    length_us = sum(end - start for start, end in union((wait.start_us, wait.end_us) for wait in waits))
    longest = max(waits, key=lambda wait: wait.end_us - wait.start_us)
    return Span(waits[0].start_us, waits[0].start_us + length_us, longest.label)


def _coarsened(busy: list[Interval]) -> list[Interval]:
    """Push together the work that starts within one pixel.

    Its length is kept. To fill the gaps instead would show a device that a slow host leaves mostly idle
    as one that is always busy.
    """
    if len(busy) <= _MOST_SPANS:
        return busy
    pixel_us = (busy[-1][1] - busy[0][0]) / _MOST_SPANS
    packed = [busy[0]]
    for start, end in busy[1:]:
        packed_start, packed_end = packed[-1]
        if start - packed_start < pixel_us:
            packed[-1] = (packed_start, packed_end + end - start)
        else:
            packed.append((start, end))
    return packed


def _rounded(span: Span) -> Span:
    return Span(round(span.start_us, 3), round(span.end_us, 3), span.label)
