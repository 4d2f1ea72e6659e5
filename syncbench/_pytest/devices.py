"""When a pytest run has a backend on, and whether a test used the device."""

import inspect
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import pytest

from syncbench._capture import backends
from syncbench._capture.backends import Backend
from syncbench._errors import UsageError
from syncbench._hooks import faults
from syncbench._text.escape import terminal_line


class Uses(NamedTuple):
    device: int
    host: int


class Devices:
    """The plugin that switches a backend on and off around tests and fixtures. A pytest run has one.

    Without --syncbench-backend, a backend is on only for the tests that need one.
    """

    def __init__(self) -> None:
        self._for_test = ExitStack()
        self._for_fixtures: dict[pytest.FixtureDef[Any], ExitStack] = {}
        self._uses_before_set_up = 0
        self._shared: set[tuple[str, object]] = set()
        """The fixtures that tests which need a backend take, by name, and each node that may keep one."""

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in filter(_needs_backend, session.items):
            if not item.get_closest_marker("skip"):
                names = getattr(item, "fixturenames", ())
                self._shared.update((name, node) for name in names for node in item.listchain()[:-1])

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Runs after skip marks are read, and before any fixture is made."""
        if _needs_backend(item):
            try:
                backend = self._for_test.enter_context(backends.running("auto"))
            except UsageError as error:
                raise pytest.fail.Exception(f"syncbench: {error}", pytrace=False) from None
            self._uses_before_set_up = backend.device_uses()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        with self._for_test:
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        """A fixture that puts something on the device keeps the backend on for as long as it lives."""
        with ExitStack() as stay:
            if (fixturedef.argname, request.node) in self._shared:  # whichever test asks for it first
                with suppress(UsageError):  # the test that needs the backend will say why
                    stay.enter_context(backends.running("auto"))
            backend = backends.active()
            if backend is None:
                return (yield)
            uses = backend.device_uses()
            value = yield
            if backend is backends.active() and (backend.device_uses() > uses or _names_the_device(value)):
                self._for_fixtures.setdefault(fixturedef, ExitStack()).enter_context(backends.running("auto"))
            return value

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        if stay := self._for_fixtures.pop(fixturedef, None):
            stay.close()

    def pytest_unconfigure(self) -> None:
        self._for_test.close()  # Ctrl-C skips a test's teardown

    def require_use(self, item: pytest.Item, backend: Backend, before_body: Uses) -> None:
        """Fail a test whose body did not use the device: code that ran on the CPU cannot sync."""
        uses = before_body.device
        if backend.name == "cuda":  # work in place leaves no mark on a real GPU, so all set-up counts too
            uses, fixtures = self._uses_before_set_up, getattr(item, "fixturenames", ())
        else:  # here only views leave none: of a tensor that the test was handed, with no work on the CPU
            function = getattr(item, "function", None)
            did_nothing = uses_of(backend).host == before_body.host
            fixtures = inspect.signature(function).parameters if function and did_nothing else ()
        has_tensors = any(fixture.argname in fixtures for fixture in self._for_fixtures)
        if backend.device_uses() == uses and not has_tensors:
            advice = "If it chooses its device at import time, run pytest with --syncbench-backend=auto."
            pytest.fail(
                f"The test never used the device, so it could not have synced. {advice}", pytrace=False
            )


@contextmanager
def requiring_full_count(backend: Backend) -> Iterator[None]:
    """Fail the test once the block has run, if one of our hooks is missing or has failed in it."""
    seen = [f"Its syncs cannot be counted in full. {text}" for text in backend.session.blind_spots]
    with faults.listening(seen.append):
        yield
    if seen:
        pytest.fail(terminal_line(seen[0]), pytrace=False)


def _needs_backend(item: pytest.Item) -> bool:
    return bool(item.get_closest_marker("max_syncs")) or "sync_benchmark" in getattr(item, "fixturenames", ())


def _names_the_device(value: object) -> bool:
    import torch

    return isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"


def uses_of(backend: Backend) -> Uses:
    if backend.name == "cuda":
        return Uses(backend.device_uses(), host=0)
    from syncbench._sim.device.gpu import gpu

    return Uses(backend.device_uses(), gpu.host_uses)
