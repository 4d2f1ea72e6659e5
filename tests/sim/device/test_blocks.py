"""Memory that is freed while another stream needs it. Each race has safe twins."""

import pytest
import torch

from syncbench._events import RaceEvent
from tests.sim.observe import only


@pytest.fixture
def side(sim):
    return torch.cuda.Stream()


def kinds(events):
    return {race.kind for race in only(events, RaceEvent)}


def record_a_stream_that_waits(x, side, main):
    third = torch.cuda.Stream()
    third.wait_stream(main)
    x.record_stream(third)


AFTER_THE_USE = {
    "nothing": (lambda x, side, main: None, True),
    "record_stream": (lambda x, side, main: x.record_stream(main), False),
    "record_stream of a view": (lambda x, side, main: x[1:].record_stream(main), False),
    "record_stream of its own stream": (lambda x, side, main: x.record_stream(side), True),
    "record_stream of a stream that waits": (record_a_stream_that_waits, False),
    "its stream waits": (lambda x, side, main: side.wait_stream(main), False),
    "the host waits": (lambda x, side, main: x.sum().item(), False),
    "the host waits for the wrong stream": (lambda x, side, main: side.synchronize(), True),
}


@pytest.mark.parametrize("name", AFTER_THE_USE)
def test_prefetching(events, side, name):
    after_the_use, races = AFTER_THE_USE[name]
    main = torch.cuda.current_stream()
    for length in (4, 6, 8):
        with torch.cuda.stream(side):
            x = torch.ones(length).pin_memory().cuda(non_blocking=True)
        main.wait_stream(side)
        x.exp()
        after_the_use(x, side, main)
    found = [
        (race.kind, race.earlier.statement, race.later.statement[:9]) for race in only(events, RaceEvent)
    ]
    assert found == [("reuse", "x.exp()", "x = torch")] * races


def freed_in_use(side, x):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        x.pop().sum()


def on_stream(stream, make):
    with torch.cuda.stream(stream):
        return make()


def small():
    return torch.ones(4, device="cuda")


NEXT = {
    "a new tensor": (lambda side, old: small(), True),
    "an empty one that is filled": (lambda side, old: torch.empty(4, device="cuda").zero_(), True),
    "a storage that grows": (lambda side, old: (old.untyped_storage().resize_(32), old.zero_()), True),
    "an empty one": (lambda side, old: torch.empty(4, device="cuda"), False),
    "a write to an older one": (lambda side, old: old.zero_(), False),
    "from the large pool": (lambda side, old: torch.ones(1 << 19, device="cuda"), False),
    "on another stream": (lambda side, old: on_stream(torch.cuda.Stream(), small), False),
    "on another device": (lambda side, old: torch.ones(4, device="cuda:1"), False),
    "filled by the stream that used it": (
        lambda side, old: on_stream(side, torch.empty(4, device="cuda").zero_),
        False,
    ),
    "after a wait": (lambda side, old: (torch.cuda.current_stream().wait_stream(side), small()), False),
    "after empty_cache": (lambda side, old: (torch.cuda.empty_cache(), small()), False),
}


@pytest.mark.parametrize("name", NEXT)
def test_what_may_get_the_memory(events, name):
    x, old = [small()], torch.empty(4, device="cuda")  # from before there was a second stream
    side, (make, races) = torch.cuda.Stream(), NEXT[name]
    freed_in_use(side, x)
    make(side, old)
    assert kinds(events) == ({"reuse"} if races else set())


def test_shrinking_a_storage_frees_it(events, side):
    x = small()
    freed_in_use(side, [x])
    small()
    assert not kinds(events)
    x.untyped_storage().resize_(0)
    small()
    assert kinds(events) == {"reuse"}


def test_gradients_belong_to_the_stream_of_their_forward(events, side):
    weight = torch.ones(4).cuda().requires_grad_()
    on_stream(side, lambda: weight.exp().sum()).backward()
    on_stream(side, weight.grad.sum)
    weight.grad = None
    small()
    assert not kinds(events)
