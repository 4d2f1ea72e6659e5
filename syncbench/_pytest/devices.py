"""When a pytest run has a backend on, and whether a test used the device."""

import inspect
from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

import pytest

from syncbench._capture import backends
from syncbench._capture.backends import Backend
from syncbench._errors import UsageError


class Devices:
    """Without --syncbench-backend, a backend is on only for the tests that need one."""

    def __init__(self) -> None:
        self._for_test = ExitStack()
        self._for_fixtures: dict[pytest.FixtureDef[Any], ExitStack] = {}
        self._uses_before_set_up = 0

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Runs after skip marks are read, and before any fixture is made."""
        if item.get_closest_marker("max_syncs") or "sync_benchmark" in getattr(item, "fixturenames", ()):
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
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, object, object]:
        """A fixture that puts something on the device keeps the backend on for as long as it lives."""
        backend = backends.active()
        if backend is None:
            return (yield)
        uses = backend.device_uses()
        value = yield
        if backend is backends.active() and backend.device_uses() > uses:
            self._for_fixtures.setdefault(fixturedef, ExitStack()).enter_context(backends.running("auto"))
        return value

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        if stay := self._for_fixtures.pop(fixturedef, None):
            stay.close()

    def pytest_unconfigure(self) -> None:
        self._for_test.close()  # Ctrl-C skips a test's teardown

    def require_use(self, item: pytest.Item, backend: Backend, uses_before_body: int) -> None:
        """Fail a test that did not use the device: code that ran on the CPU cannot sync."""
        if backend.name == "cuda":  # work in place leaves no mark on a real GPU, so all set-up counts too
            uses, fixtures = self._uses_before_set_up, getattr(item, "fixturenames", ())
        else:  # here only views leave none, and they need a tensor that the test was handed
            function = getattr(item, "function", None)
            uses, fixtures = uses_before_body, inspect.signature(function).parameters if function else ()
        has_tensors = any(fixture.argname in fixtures for fixture in self._for_fixtures)
        if backend.device_uses() == uses and not has_tensors:
            advice = "If it chooses its device at import time, run pytest with --syncbench-backend=auto."
            pytest.fail(
                f"The test never used the device, so it could not have synced. {advice}", pytrace=False
            )
