"""The `sync_benchmark` fixture. All use of pytest-benchmark's private attributes is here."""

import math
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, ParamSpec, TypeVar

import pytest

from syncbench._capture import backends
from syncbench._capture.backends import Backend
from syncbench._events import Event, StepBegin, StepEnd
from syncbench._hooks.patches import patched
from syncbench._model.estimate import add_estimates
from syncbench._pytest.devices import requiring_full_count
from syncbench._record import environment
from syncbench._record.fold import Fold
from syncbench._record.result import Run
from syncbench._render import origin
from syncbench._session.session import thread_rules
from syncbench._timing.abba import CALLS_PER_BLOCK

Parameters = ParamSpec("Parameters")
Value = TypeVar("Value")

_SITE_FIELDS = ("kind", "op", "file", "line", "function", "statement", "count", "allowed")


class SyncBenchmark:
    """Call it as you would pytest-benchmark's fixture: `sync_benchmark(function, *args, **kwargs)`."""

    def __init__(self, benchmark: Any, saved_origin: str | None) -> None:
        self._benchmark = benchmark
        self._saved_origin = saved_origin
        self.extra_info: dict[str, Any] = benchmark.extra_info

    def __call__(
        self, function: Callable[Parameters, Value], /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Value:
        __tracebackhide__ = True
        backend = backends.required("sync_benchmark")
        if self._saved_origin not in (None, backend.name):
            sides = f"the saved run is {self._saved_origin}'s and this one is {backend.name}'s"
            pytest.fail(f"Modelled and measured times cannot be compared: {sides}.", pytrace=False)
        call = partial(function, *args, **kwargs)
        with thread_rules(unobserved=True):
            call()  # a first call fills caches and makes optimizer state
        value, run = _counted(call, backend)
        self.extra_info.update(
            syncs=run.syncs,
            sites=[{name: getattr(site, name) for name in _SITE_FIELDS} for site in run.sites],
            origin=run.source,
            counts=origin.of_counts([run]),
            times=origin.of_times([run]),
        )
        if backend.name == "sim":
            _enter_modelled_time(self._benchmark, run)
        elif self._benchmark.disabled:
            self._benchmark.pedantic(lambda: None)  # or it would warn that it was never used
        else:
            import torch

            with thread_rules(unobserved=True), backends.unhooked(backend):
                measure(self._benchmark, call, fence=torch.cuda.synchronize)
        return value


def measure(benchmark: Any, call: Callable[[], object], *, fence: Callable[[], object]) -> None:
    """Time rounds of several calls. The timer is read only at a round's edges, so it is the one to fence."""
    clock = benchmark._timer

    def fenced_clock() -> float:
        fence()
        return float(clock())

    # Left to itself, pytest-benchmark gives any call over a few microseconds a round of its own.
    fence()
    start = time.perf_counter()
    call()
    fence()
    round_seconds = max(time.perf_counter() - start, 1e-6) * CALLS_PER_BLOCK
    rounds = max(benchmark._min_rounds, math.ceil(benchmark._max_time / round_seconds))
    benchmark._timer = fenced_clock
    benchmark.pedantic(call, rounds=rounds, iterations=CALLS_PER_BLOCK, warmup_rounds=1)


def _counted(call: Callable[[], Value], backend: Backend) -> tuple[Value, Run]:
    events: list[Event] = []
    session = backend.session
    with (
        patched(session, "wants_launches", True),
        session.listening(events.append),
        requiring_full_count(backend),
    ):
        value = call()
    # The call is one step, whatever steps it marks itself.
    events = [event for event in events if not isinstance(event, StepBegin | StepEnd)]
    thread = threading.get_ident()
    events = [StepBegin(basis="marked", thread=thread), *events, StepEnd(basis="marked", thread=thread)]
    fold = Fold(warmed_up=True)
    for event in events:
        fold.add(event)
    run = fold.run(name="benchmark", variant="", source=backend.name)
    if backend.name == "sim":
        add_estimates(run, events, None)
    run.environment = environment.current(run)
    return value, run


def _enter_modelled_time(benchmark: Any, run: Run) -> None:
    """The CPU's time says nothing of a GPU's, so the one round that is recorded is the model's."""
    if run.times is None or not run.times.step_us:
        pytest.fail("The benchmark never used the device, so there is no GPU time to model.", pytrace=False)
    readings = iter((0.0, run.times.step_us / 1e6))

    def modelled_clock() -> float:
        return next(readings)

    benchmark.group = ", ".join(filter(None, (benchmark.group, f"{origin.of_times([run])}, not measured")))
    benchmark._timer = modelled_clock
    benchmark.pedantic(lambda: None)
