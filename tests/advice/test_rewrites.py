"""Each piece of advice, tried: the pattern syncs, the advised form does not, and the results are equal.

An example sets up and returns the pattern, then each advised form.
"""

from typing import get_args

import pytest
import torch

import syncbench
from syncbench._advice import ADVICE, topic
from syncbench._advice.rewrites import HOLDS_FOR
from syncbench._capture import backends
from syncbench._events import Kind, RaceEvent
from syncbench._releases import Release, Releases
from tests.render.records import site


def values():
    return torch.tensor([0.5, -1.0, 0.0, 2.0], device="cuda")


def branch():
    x = values()
    return lambda: x * 2 if x.sum() > 0 else x, lambda: torch.where(x.sum() > 0, x * 2, x)


def metric():
    losses = values()
    return lambda: sum(loss.item() for loss in losses), lambda: sum(losses)


def distinct_sum():
    ids = torch.tensor([3, 1, 3, 0], device="cuda")
    return lambda: ids.unique().sum(), lambda: ids.new_zeros(4).scatter(0, ids, ids).sum()


def masked_sum():
    x = values()
    return (
        lambda: x[x > 0].sum(),
        lambda: torch.where(x > 0, x, 0).sum(),
        lambda: x.masked_fill(x <= 0, 0).sum(),
    )


def positions():
    x = values()
    return x.nonzero, lambda: torch.nonzero_static(x, size=3)


def repeats():
    x, counts = values(), torch.tensor([1, 0, 2, 3], device="cuda")
    return lambda: x.repeat_interleave(counts), lambda: x.repeat_interleave(counts, output_size=6)


def histogram():
    ids = torch.tensor([3, 1, 3, 0], device="cuda")
    return ids.bincount, lambda: ids.new_zeros(4).scatter_add_(0, ids, torch.ones_like(ids))


def inverse():
    matrix = values().view(2, 2)
    return lambda: torch.linalg.inv(matrix), lambda: torch.linalg.inv_ex(matrix).inverse


def constant():
    host = torch.arange(4)
    uploaded_once, pinned = host.cuda(), host.pin_memory()
    return (
        host.cuda,
        lambda: torch.arange(4, device="cuda"),
        lambda: uploaded_once,
        lambda: pinned.cuda(non_blocking=True),
    )


def list_index():
    x, index = values(), torch.tensor([0, 3], device="cuda")
    return lambda: x[[0, 3]], lambda: x[index]


def number_assignment():
    index = torch.tensor([0, 3], device="cuda")
    x, y = values(), values()

    def assign():
        x[index] = 7.0
        return x

    return assign, lambda: y.index_fill_(0, index, 7.0)


def predictions():
    batches = values().chunk(2)
    return lambda: torch.cat([batch.cpu() for batch in batches]), lambda: torch.cat(batches)


def two_streams():
    x, side = values(), torch.cuda.Stream()

    def ordered_by(wait):
        with torch.cuda.stream(side):
            doubled = x * 2
        wait()
        return doubled + 1

    return (
        lambda: ordered_by(torch.cuda.synchronize),
        lambda: ordered_by(lambda: torch.cuda.current_stream().wait_stream(side)),
    )


def timer():
    x = values()

    def timed(mark):
        mark()
        doubled = x * 2
        mark()
        return doubled

    return lambda: timed(torch.cuda.synchronize), lambda: timed(torch.cuda.Event(enable_timing=True).record)


def element_assignment():
    x, y = values(), values()

    def assign():
        x[0] = 7.0
        return x

    def fill():
        y[0].fill_(7.0)
        return y

    return assign, fill


EXAMPLES = {
    "read": [branch, metric],
    "shape": [distinct_sum],
    "mask": [masked_sum],
    "nonzero": [positions],
    "repeat_interleave": [repeats],
    "bincount": [histogram],
    "error_check": [inverse],
    "upload": [constant],
    "index_upload": [list_index],
    "number_upload": [number_assignment, element_assignment],
    "download": [predictions],
    "explicit": [two_streams, timer],
    "unknown": [metric],
}


def test_every_kind_has_advice_and_all_advice_has_an_example():
    assert set(get_args(Kind)) <= set(ADVICE) == set(EXAMPLES)


@pytest.mark.parametrize(("name", "example"), [(name, one) for name in EXAMPLES for one in EXAMPLES[name]])
def test_the_advised_form_does_not_sync_and_gives_the_same_result(name, example):
    with syncbench.backend("sim"):
        pattern, *advised_forms = example()
        with syncbench.watch() as recording:
            expected = pattern()
        sites = [
            site(1, sync.site.statement, kind=sync.kind, op=sync.op, file=sync.file, function=sync.function)
            for sync in recording.syncs
        ]
        holds = Release.of(torch.__version__) in HOLDS_FOR.get(name, Releases())
        assert {topic(found) for found in sites} == (
            {"read" if name == "unknown" else name} if holds else set()
        )
        for advised in advised_forms:
            with syncbench.no_sync():
                actual = advised()
            torch.testing.assert_close(torch.as_tensor(actual).cpu(), torch.as_tensor(expected).cpu())


@pytest.mark.parametrize(("waits", "races"), [(False, 1), (True, 0)])
def test_waiting_on_an_event_ends_a_race(waits, races):
    events = []
    with syncbench.backend("sim"), backends.active().session.listening(events.append):
        host = values().to("cpu", non_blocking=True)
        copied = torch.cuda.Event()
        copied.record()
        if waits:
            copied.synchronize()
        assert host.sum().item() == 1.5
    assert sum(isinstance(event, RaceEvent) for event in events) == races
