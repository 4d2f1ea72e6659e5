"""A test marked `gpu` uses CUDA in its own process: on a GPU if there is one, and otherwise on the stub."""

import functools

import pytest

from tests.cuda.devices import ON_STUB
from tests.cuda.stub_worker import Worker
from tests.support import why_nullcuda_cannot_run

_worker = pytest.StashKey[Worker]()


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: runs on a real GPU if there is one, and otherwise on the stub")


@functools.cache
def _has_device():
    import torch

    return torch.cuda.is_available()


def pytest_itemcollected(item):
    if item.get_closest_marker("gpu") and (ON_STUB or not _has_device()):
        item.add_marker("nullcuda")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    if not item.get_closest_marker("gpu") or _has_device() or why_nullcuda_cannot_run():
        return None
    config = item.config
    if _worker not in config.stash or not config.stash[_worker].is_alive:
        files = {str(each.path) for each in item.session.items if each.get_closest_marker("gpu")}
        config.stash[_worker] = Worker(config, sorted(files))
        config.add_cleanup(config.stash[_worker].close)
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for report in config.stash[_worker].run(item):
        item.ihook.pytest_runtest_logreport(report=report)
    item.session._setupstate.teardown_exact(
        nextitem
    )  # the test before may have left its module set up for us
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


@pytest.fixture
def x():
    """A tensor on the device, with the backend on."""
    import torch

    import syncbench

    with syncbench.backend("cuda"):
        yield torch.ones(4, device="cuda")
