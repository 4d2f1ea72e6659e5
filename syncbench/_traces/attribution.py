"""Says of each traced wait what caused it: its operator, its annotation and its Python function."""

import functools
import re
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from syncbench._events import Sync
from syncbench._model.activity import Direction
from syncbench._traces.frames import Frame, parse_frame, place_of, publishable, split_call_stack
from syncbench._traces.kinds import kind_of
from syncbench._traces.nesting import Interval, Span, enclosing
from syncbench._traces.steps import is_step_name
from syncbench._traces.tables import UNKNOWN, SpanKind, Trace
from syncbench._traces.waits import TracedWait

_NAMESPACED = re.compile(r"(?!autograd::|torch::autograd::)[a-z_][a-z\d_]*::")
_NODE_PREFIX = "autograd::engine::evaluate_function: "

_Surroundings = tuple[tuple[int, int, int], ...]
"""The kind, name and call stack of each span around a wait. A loop repeats the same few."""


@dataclass(frozen=True, slots=True)
class Cause:
    sync: Sync
    has_frames: bool
    stops_profiler: bool


def attribute(trace: Trace, waits: list[TracedWait]) -> list[Cause]:
    """One for each wait."""
    describer = _Describer(trace)
    causes: dict[int, Cause] = {}
    nodes: dict[int, Span] = {}
    intervals = [_interval(trace, wait) for wait in waits]
    for index, spans in enclosing(trace, intervals):
        wait = waits[index]
        is_synchronize = wait.role.endswith("_sync")
        causes[index] = describer.cause(_surroundings(spans), is_synchronize, wait.has_copy, wait.direction)
        if causes[index].sync.in_backward and causes[index].sync.site is None:
            nodes[index] = next(span for span in reversed(spans) if span.kind == SpanKind.BACKWARD_NODE)
    # Autograd's thread has no Python frames, so a wait there takes those of its forward operator.
    forward = _forward_operators(trace, nodes)
    waiting = list(forward)
    for index, spans in enclosing(trace, list(forward.values())):
        cause = causes[waiting[index]]
        causes[waiting[index]] = describer.moved(cause, _surroundings(spans))
    return [causes[index] for index in range(len(waits))]


class _Describer:
    def __init__(self, trace: Trace) -> None:
        self._names = trace.names
        self._has_operators = bool((trace.spans["kind"] == SpanKind.OPERATOR).any())
        self._parse_frame = functools.cache(parse_frame)
        self.cause = functools.cache(self._cause)
        self.moved = functools.cache(self._moved)

    def _cause(
        self, around: _Surroundings, is_synchronize: bool, has_copy: bool, direction: Direction | None
    ) -> Cause:
        named = [(kind, self._names[name]) for kind, name, _ in around if kind != SpanKind.FRAME]
        operators = [name for kind, name in named if kind == SpanKind.OPERATOR and _NAMESPACED.match(name)]
        # The outermost of torch's operators is the one that the program called.
        op = next(
            (name for name in operators if name.startswith("aten::")), operators[-1] if operators else None
        )
        if is_synchronize and self._has_operators and not operators:
            has_copy, direction = False, None  # the program's own call, which a non_blocking copy preceded
        frames = self._frames_in(around)
        place = place_of(frames)
        sync = Sync(
            kind_of(operators, has_copy=has_copy, direction=direction),
            op and publishable(op),
            place.site,
            place.caller,
            place.stack,
            in_backward=any(kind == SpanKind.BACKWARD_NODE for kind, _ in named),
            annotation=_annotation(named),
        )
        return Cause(sync, bool(frames), any(frame.stops_profiler for frame in frames))

    def _moved(self, cause: Cause, around: _Surroundings) -> Cause:
        place = place_of(self._frames_in(around))
        return replace(
            cause, sync=replace(cause.sync, site=place.site, caller=place.caller, stack=place.stack)
        )

    def _frames_in(self, around: _Surroundings) -> list[Frame]:
        names = [self._names[name] for kind, name, _ in around if kind == SpanKind.FRAME]
        stacks = [stack for _, _, stack in around if stack != UNKNOWN]
        if stacks and not names:
            names = split_call_stack(self._names[stacks[-1]])
        return [frame for name in names if (frame := self._parse_frame(name))]


def _annotation(named: list[tuple[int, str]]) -> str | None:
    """The innermost one. Failing that, an autograd node, or an old trace's range among the operators."""
    ranges = [(kind, name) for kind, name in named if name and not is_step_name(name)]
    annotations = [name for kind, name in ranges if kind == SpanKind.ANNOTATION]
    others = [name.removeprefix(_NODE_PREFIX) for _, name in ranges if not _NAMESPACED.match(name)]
    return publishable((annotations or others)[-1]) if annotations or others else None


def _surroundings(spans: list[Span]) -> _Surroundings:
    return tuple((span.kind, span.name, span.call_stack) for span in spans)


def _interval(trace: Trace, wait: TracedWait) -> Interval:
    """A call with no length may touch the operators on both sides. Its copy shows which is its own."""
    if wait.end_us == wait.start_us and len(wait.rows) > 1:
        return Interval(wait.thread, float(trace.calls["start"][wait.rows[0]]), wait.end_us)
    return Interval(wait.thread, wait.start_us, wait.end_us)


def _forward_operators(trace: Trace, nodes: dict[int, Span]) -> dict[int, Interval]:
    """Many operators share a sequence number. The last of them before backward made the node."""
    spans = trace.spans
    numbers = list({node.sequence for node in nodes.values()} - {UNKNOWN})
    by_number: defaultdict[int, list[Span]] = defaultdict(list)
    for row in spans[(spans["kind"] == SpanKind.OPERATOR) & np.isin(spans["sequence"], numbers)].tolist():
        by_number[Span(*row).sequence].append(Span(*row))
    found = {}
    for index, node in nodes.items():
        operators = by_number[node.sequence]
        if earlier := bisect_left(operators, node.start_us, key=lambda span: span.start_us):
            span = operators[earlier - 1]
            found[index] = Interval(span.thread, span.start_us, span.start_us + span.duration_us)
    return found
