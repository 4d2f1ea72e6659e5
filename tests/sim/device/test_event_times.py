"""`elapsed_time` of events that are not known to be over."""

import pytest
import torch

from syncbench._events import RaceEvent
from tests.sim.observe import only

BEFORE_READING = {
    "nothing": (lambda start, end, x: None, True),
    "a wait for the start": (lambda start, end, x: start.synchronize(), True),
    "a wait for another stream": (lambda start, end, x: torch.cuda.Stream().synchronize(), True),
    "a wait on the device alone": (lambda start, end, x: end.wait(), True),
    "recorded again since": (lambda start, end, x: (end.synchronize(), end.record()), True),
    "a wait for the end": (lambda start, end, x: end.synchronize(), False),
    "a query": (lambda start, end, x: end.query(), False),
    "a wait for the device": (lambda start, end, x: torch.cuda.synchronize(), False),
    "a wait for the stream": (lambda start, end, x: torch.cuda.current_stream().synchronize(), False),
    "any sync": (lambda start, end, x: x.item(), False),
}


def timed_events():
    return torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)


@pytest.mark.parametrize("name", BEFORE_READING)
def test_reading_a_time(events, name):
    before_reading, races = BEFORE_READING[name]
    start, end = timed_events()
    start.record()
    x = torch.ones(1, device="cuda")
    end.record()
    before_reading(start, end, x)
    assert start.elapsed_time(end) > 0
    found = [(race.kind, race.later.statement) for race in only(events, RaceEvent)]
    assert found == [("elapsed_time", "assert start.elapsed_time(end) > 0")] * races


def test_the_start_must_be_over_too(events):
    start, end = timed_events()
    start.record(torch.cuda.Stream())
    end.record()
    end.synchronize()
    start.elapsed_time(end)
    (race,) = only(events, RaceEvent)
    assert race.earlier.statement == "start.record(torch.cuda.Stream())"
