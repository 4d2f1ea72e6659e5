"""Finds a trace's steps: our marks, else the profiler's, else numbered ranges, else optimizer updates."""

import re
import statistics
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from syncbench._cuda import marks
from syncbench._events import StepBasis
from syncbench._model.activity import TracedStep
from syncbench._traces.tables import SpanKind, Trace

_PROFILER_STEP = re.compile(r"ProfilerStep#(\d{1,15})")
_NUMBERED_RANGE = re.compile(r"(?:step|iter|iteration)[ _#:=-]{0,3}(\d{1,15})", re.IGNORECASE)
_UPDATE = re.compile(r"Optimizer\.step#.*()")
_STUB_SHARE = 0.1


@dataclass(frozen=True, slots=True)
class Steps:
    steps: list[TracedStep]
    """Sorted and disjoint. Each is named by its number."""
    basis: StepBasis | None


def is_step_name(name: str) -> bool:
    return bool(_PROFILER_STEP.fullmatch(name) or _NUMBERED_RANGE.fullmatch(name))


def find_steps(trace: Trace) -> Steps:
    if len(ends := ranges_named(trace, marks.STEP_END)) > 1:
        names = (marks.STEP_END.sub(r"\1", end.name) for end in ends[1:])
        spans = ((previous.start_us, end.start_us) for previous, end in pairwise(ends))
        return Steps([TracedStep(name, *span) for name, span in zip(names, spans, strict=True)], "marked")
    for pattern in (_PROFILER_STEP, _NUMBERED_RANGE):
        if ranges := ranges_named(trace, pattern):
            steps = [TracedStep(str(int(pattern.sub(r"\1", r.name))), r.start_us, r.end_us) for r in ranges]
            return Steps(steps[:-1] if _ends_in_stub(trace, steps) else steps, "marked")
    if updates := ranges_named(trace, _UPDATE):
        [(name, _)] = Counter(update.name for update in reversed(updates)).most_common(1)
        stops = [update.end_us for update in updates if update.name == name]
        bounds = zip([0.0, *stops], stops, strict=False)
        return Steps([TracedStep(str(number), *pair) for number, pair in enumerate(bounds, 1)], "update")
    return Steps([], None)


def ranges_named(trace: Trace, pattern: re.Pattern[str]) -> list[TracedStep]:
    """The annotations whose whole name matches, without those that lie inside an earlier one."""
    names = [index for index, name in enumerate(trace.names) if pattern.fullmatch(name)]
    spans = trace.spans[np.isin(trace.spans["name"], names)]
    ranges: list[TracedStep] = []
    for start, duration, _, name, *_ in spans[np.lexsort((-spans["duration"], spans["start"]))].tolist():
        if not ranges or start + duration / 2 >= ranges[-1].end_us:
            begin = max(start, ranges[-1].end_us) if ranges else start  # rounding can make them overlap
            ranges.append(TracedStep(trace.names[name], begin, start + duration))
    return ranges


def _ends_in_stub(trace: Trace, steps: list[TracedStep]) -> bool:
    """A loop's last `profiler.step()` opens a step in which the profiler only stops."""
    *others, last = steps
    if not others:
        return False
    usual_us = statistics.median(step.end_us - step.start_us for step in others)
    operators = trace.spans["start"][trace.spans["kind"] <= SpanKind.BACKWARD_NODE]
    has_operators = len(operators) > 0 and operators[-1] > last.start_us
    calls = np.count_nonzero((trace.calls["start"] >= last.start_us) & (trace.calls["start"] < last.end_us))
    return last.end_us - last.start_us < _STUB_SHARE * usual_us and not has_operators and not calls
