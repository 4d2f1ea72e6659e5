"""The cuda backend lists the stalls that the simulator does."""

import pytest
import torch

from syncbench._capture import backends
from syncbench._events import Stall
from tests.sim.operators.test_stalls import UPLOADS

pytestmark = pytest.mark.gpu


def stalls(call):
    events = []
    with backends.running("cuda") as backend, backend.session.listening(lambda event: events.append(event)):
        torch.ones(1, device="cuda")
        call()
    return [event for event in events if isinstance(event, Stall)]


@pytest.mark.parametrize("name", UPLOADS)
def test_which_uploads_stall(name):
    upload, sizes = UPLOADS[name]
    found = stalls(upload)
    assert [stall.nbytes for stall in found] == sizes
    assert all("non_blocking" in stall.sync.site.statement for stall in found)


@pytest.mark.parametrize("module", [torch.cuda, torch.accelerator])
def test_emptying_the_cache(module):
    (stall,) = stalls(lambda: module.empty_cache())
    assert (stall.sync.op, stall.sync.file) == ("torch.cuda.empty_cache", "tests/cuda/test_stalls.py")
