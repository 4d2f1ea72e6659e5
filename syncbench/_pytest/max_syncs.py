"""The `max_syncs` mark."""

import unittest
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress

import pytest

from syncbench._capture import backends
from syncbench._events import Event, Location, RaceEvent, Sync, Wait
from syncbench._hooks.patches import patched
from syncbench._pytest.devices import Devices, requiring_full_count, uses_of
from syncbench._text.escape import terminal_line
from syncbench._text.races import sentence


class MaxSyncs:
    """The plugin that counts the syncs of each marked test's body. A pytest run has one."""

    def __init__(self, devices: Devices) -> None:
        self._devices = devices

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        mark = item.get_closest_marker("max_syncs")
        if mark is None:
            return (yield)
        limit = _limit_of(mark)
        case = getattr(item, "instance", None)
        if not isinstance(case, unittest.TestCase):
            with self._limited(item, limit):
                return (yield)
        # Here pytest's "call" includes setUp() and tearDown(), which are no part of the body.
        call_body = self._limited(item, limit)(case._callTestMethod)  # type: ignore[attr-defined]
        with patched(case, "_callTestMethod", call_body):
            return (yield)

    @contextmanager
    def _limited(self, item: pytest.Item, limit: int) -> Iterator[None]:
        syncs: list[Sync] = []
        races: list[RaceEvent] = []

        def keep(event: Event) -> None:
            if isinstance(event, Wait):
                syncs.append(event.sync)
            elif isinstance(event, RaceEvent):
                races.append(event)

        backend = backends.required("max_syncs")
        before = uses_of(backend)
        with backend.session.listening(keep), requiring_full_count(backend):
            yield
        if not (syncs or races):
            self._devices.require_use(item, backend, before)
        if lines := [*_excess(syncs, limit, backend.name), *dict.fromkeys(map(_race, races))]:
            pytest.fail("\n".join(map(terminal_line, lines)), pytrace=False)

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        """A skipped gate looks like a green one. pytest exports the reporter's class only from 8.4 on."""
        root = terminalreporter.config.rootpath
        skipped = []
        for report in terminalreporter.stats.get("skipped", []):
            is_marked = "max_syncs" in getattr(report, "keywords", ())
            if isinstance(report, pytest.CollectReport):  # skipped at import, so its marks were never made
                with suppress(OSError):
                    is_marked = b"mark.max_syncs" in (root / report.fspath).read_bytes()
            if is_marked:
                reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "Skipped"
                skipped.append(terminal_line(f"{report.nodeid} - {reason}"))
        if skipped:
            terminalreporter.section("skipped max_syncs tests: their syncs were not checked", yellow=True)
            for line in sorted(set(skipped)):
                terminalreporter.line(line)
            if not terminalreporter.config.getoption("syncbench_backend"):
                terminalreporter.line("Tests that skip for want of a GPU run with --syncbench-backend=auto.")


def _limit_of(mark: pytest.Mark) -> int:
    match mark.args, list(mark.kwargs.items()):
        case ([int(limit)], []) | ([], [("n", int(limit))]) if limit >= 0 and not isinstance(limit, bool):
            return limit
    pytest.fail("max_syncs takes one whole number, as in @pytest.mark.max_syncs(0).", pytrace=False)


def _excess(syncs: list[Sync], limit: int, backend: str) -> Iterator[str]:
    count = sum(sync.allowed is None for sync in syncs)
    if count <= limit:
        return
    origin = "predicted by sim" if backend == "sim" else "observed on the GPU"
    yield f"{count} sync{'s' * (count > 1)} ({origin}), but max_syncs is {limit}:"
    examples = {sync.key: sync for sync in syncs}
    for key, times in Counter(sync.key for sync in syncs).most_common():
        sync = examples[key]
        cause = ", ".join(filter(None, (sync.kind, sync.op, "in backward" * sync.in_backward)))
        yield f"  {times} x {_place(sync.site)}  ({cause})"
        if sync.caller and sync.caller != sync.site:
            yield f"      called from {_place(sync.caller)}"
        if sync.allowed is not None:
            yield f"      allowed, so not counted: {sync.allowed}"


def _race(race: RaceEvent) -> str:
    return f"Race: {sentence(race.kind, _place(race.earlier), _place(race.later))}"


def _place(location: Location | None) -> str:
    return (
        f"{location.file}:{location.line}: {location.statement}".rstrip(": ") if location else "unknown site"
    )
