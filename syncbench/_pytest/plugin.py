"""The pytest plugin. Every pytest run loads it, so it imports nothing heavy until a test asks."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

from syncbench._capture import backends
from syncbench._errors import UsageError
from syncbench._pytest.devices import Devices
from syncbench._pytest.max_syncs import MaxSyncs

if TYPE_CHECKING:
    from syncbench._pytest.benchmark import SyncBenchmark

_SAVED_ORIGINS = pytest.StashKey[dict[str, str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("syncbench").addoption(
        "--syncbench-backend",
        choices=backends.BACKEND_NAMES,
        help='Make "cuda" work for the whole run, from before conftest files load: '
        "cuda for a real GPU, sim for a simulated one, or auto for a GPU if there is one.",
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Suites choose their device, or skip, at import time."""
    _start_backend(early_config, early_config.known_args_namespace.syncbench_backend)


def pytest_configure(config: pytest.Config) -> None:
    # A plugin that a conftest file names loads too late for the hook above.
    _start_backend(config, config.getoption("syncbench_backend"))
    config.addinivalue_line(
        "markers", "max_syncs(n): fail if the test's body waits for the GPU over n times."
    )
    devices = Devices()
    config.pluginmanager.register(devices, "syncbench-devices")
    config.pluginmanager.register(MaxSyncs(devices), "syncbench-max-syncs")


def _start_backend(config: pytest.Config, name: str | None) -> None:
    if name:
        stay = ExitStack()
        config.add_cleanup(stay.close)
        try:
            stay.enter_context(backends.running(name))
        except UsageError as error:
            raise pytest.UsageError(f"--syncbench-backend={name}: {error}") from None


@pytest.fixture
def sync_benchmark(benchmark: Any, request: pytest.FixtureRequest) -> "SyncBenchmark":
    """Like `benchmark`, but it fences the GPU and puts the syncs of one call in `extra_info`."""
    from syncbench._pytest.benchmark import SyncBenchmark

    return SyncBenchmark(benchmark, request.config.stash.get(_SAVED_ORIGINS, {}).get(request.node.nodeid))


@pytest.hookimpl(optionalhook=True)
def pytest_benchmark_compare_machine_info(config: pytest.Config, compared_benchmark: dict[str, Any]) -> None:
    """The only hook that is shown the saved run that --benchmark-compare names."""
    for saved in compared_benchmark["benchmarks"]:
        if origin := saved.get("extra_info", {}).get("origin"):
            config.stash.setdefault(_SAVED_ORIGINS, {})[saved["fullname"]] = origin
