"""Races between two streams. Each has a safe twin."""

import pytest
import torch
import torch.distributed as dist

from syncbench._events import RaceEvent
from syncbench._sim.device.gpu import gpu
from tests.sim.observe import only


def kinds(events):
    return {race.kind for race in only(events, RaceEvent)}


@pytest.fixture
def side(sim):
    return torch.cuda.Stream()


@pytest.fixture
def x(side):
    return torch.ones(4, 4).cuda()  # a blocking upload, so it is there for every stream


PAIRS = {
    "read after write": (lambda x: x.add_(1), lambda x: x.sum(), "stream_write"),
    "write after write": (lambda x: x.zero_(), lambda x: x.fill_(1), "stream_write"),
    "write after read": (lambda x: x @ x, lambda x: x.mul_(2), "stream_read"),
    "out": (lambda x: x.sum(), lambda x: torch.ones(4, 4, device="cuda", out=x), "stream_read"),
    "foreach": (lambda x: torch._foreach_add_([x], 1), lambda x: torch.cat([x, x]), "stream_write"),
    "download": (lambda x: x.add_(1), lambda x: x.cpu(), "stream_write"),
    "item": (lambda x: x.add_(1), lambda x: x[0, 0].item(), "stream_write"),
    "tolist": (lambda x: x.add_(1), lambda x: x.tolist(), "stream_write"),
    "row and column": (lambda x: x[1].add_(1), lambda x: x[:, 2].sum(), "stream_write"),
    "some rows of all": (lambda x: x.add_(1), lambda x: x[x.new_zeros(1).long()], "stream_write"),
    "running statistics": (
        lambda x: torch.nn.functional.batch_norm(x[2:].clone(), x[0], x[1], training=True),
        lambda x: x[0].sum(),
        "stream_write",
    ),
    "two reads": (lambda x: x.sum(), lambda x: x.mean(), None),
    "other rows": (lambda x: x[:2].add_(1), lambda x: x[2:].add_(1), None),
    "other columns": (lambda x: x[:, :2].add_(1), lambda x: x[:, 2:].add_(1), None),
    "rows by index": (
        lambda x: x.index_fill_(0, x.new_zeros(1).long(), 2),
        lambda x: x[x.new_ones(1).long()],
        None,
    ),
    "shape alone": (
        lambda x: x.add_(1),
        lambda x: (torch.zeros_like(x), x.new_ones(2), x.t(), x.shape),
        None,
    ),
}


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("name", PAIRS)
def test_two_uses(events, side, x, name, waits):
    first, second, kind = PAIRS[name]
    with torch.cuda.stream(side):
        first(x)
    if waits:
        torch.cuda.current_stream().wait_stream(side)
    second(x)
    assert kinds(events) == ({kind} if kind and not waits else set())


def test_the_users_line_is_named_beside_a_librarys(events, side, x):
    layer = torch.nn.Linear(4, 4).cuda()
    with torch.cuda.stream(side):
        doubled = x * 2
    layer(doubled)
    (race,) = only(events, RaceEvent)
    assert (race.earlier.statement, race.earlier_caller) == ("doubled = x * 2", None)
    assert (race.later.file, race.later_caller.statement) == ("torch/nn/modules/linear.py", "layer(doubled)")


def test_an_empty_tensor_has_not_been_written(events, side, x):
    target = torch.empty(4, 4, device="cuda")
    with torch.cuda.stream(side):
        target.copy_(x)
    assert not kinds(events)


def test_a_resized_storage_is_new_memory(events, side, x):
    x.sum()
    x.untyped_storage().resize_(0)
    with torch.cuda.stream(side):
        x.untyped_storage().resize_(64)
        x.zero_()
    assert not kinds(events)


@pytest.mark.parametrize("reads_on", ["caller's", "forward's", "third"])
def test_backward_runs_on_the_streams_of_its_forward(events, side, x, reads_on):
    x.requires_grad_()
    with torch.cuda.stream(side):
        loss = x.exp().sum()
    loss.backward()
    with {"caller's": torch.cuda.current_stream(), "forward's": side, "third": torch.cuda.Stream()}[reads_on]:
        x.grad.sum()
    assert bool(kinds(events)) == (reads_on == "third")


def test_backward_does_not_wait_for_a_stream_that_had_no_part_in_it(events, side, x):
    loss = x.requires_grad_().sum()
    with torch.cuda.stream(side):
        next_batch = torch.ones(4, device="cuda")
    loss.backward()
    next_batch.sum()
    assert kinds(events) == {"stream_write"}


def test_a_copy_between_devices_orders_their_streams(events, x):
    with torch.cuda.stream(torch.cuda.Stream(1)):
        x.add(1).to("cuda:1").sum()
    assert not kinds(events)


@pytest.mark.parametrize("waits", [False, True])
def test_waiting_for_a_collective_on_another_stream(events, side, x, waits):
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        with torch.cuda.stream(side):
            work = dist.all_reduce(x, async_op=True)
        if waits:
            work.wait()
        x.sum()
    finally:
        dist.destroy_process_group()
    assert bool(kinds(events)) != waits


def test_one_stream_is_not_watched(sim):
    torch.ones(2, device="cuda").sum()
    with torch.cuda.stream(torch.cuda.current_stream()):
        torch.cuda.current_stream().record_event().synchronize()
    assert (gpu.watches_streams, gpu.races.is_watching) == (False, False)
