"""Reading a non_blocking download too early."""

import pickle

import pytest
import torch

from syncbench._events import RaceEvent
from tests.sim.observe import only


def download():
    return torch.ones(4, device="cuda").to("cpu", non_blocking=True)


def test_a_race_names_both_lines(events):
    host = download()
    host.tolist()
    (race,) = only(events, RaceEvent)
    assert "non_blocking=True" in race.earlier.statement
    assert race.later.statement == "host.tolist()"


READS = {
    "item": lambda host: host[0].item(),
    "bool": lambda host: bool(host[0]),
    "numpy": lambda host: host.numpy(),
    "arithmetic": lambda host: torch.ones(4) + host,
    "list": lambda host: torch.cat([torch.ones(1), host]),
    "clone": torch.clone,
    "conversion": lambda host: host.double(),
    "copy": lambda host: torch.empty(4).copy_(host),
    "print": str,
    "pickle": pickle.dumps,
    "fill": lambda host: torch.empty(2).fill_(host[0]),
    "scalar for a kernel": lambda host: torch.ones(2, device="cuda") * host[0],
}
NO_READS = {
    "shape": lambda host: (host.shape, len(host), host.is_pinned()),
    "view": lambda host: host.detach().view(2, 2)[0],
    "like": lambda host: (torch.zeros_like(host), torch.rand_like(host)),
    "overwritten": lambda host: host.fill_(2),
    "upload": lambda host: host.cuda(non_blocking=True),
}


@pytest.mark.parametrize("name", [*READS, *NO_READS])
def test_what_counts_as_a_read(events, name):
    (READS | NO_READS)[name](download())
    assert bool(only(events, RaceEvent)) == (name in READS)


@pytest.mark.parametrize("use", [torch.tensor_split, torch.nn.utils.rnn.pack_padded_sequence])
def test_lengths_that_an_operator_reads_on_the_host(events, use):
    lengths = torch.ones(2, dtype=torch.long, device="cuda").to("cpu", non_blocking=True)
    use(torch.ones(3, 2, device="cuda"), lengths)
    assert only(events, RaceEvent)


def through_another_stream(stream, earlier):
    other = torch.cuda.Stream()
    other.wait_stream(stream)
    other.synchronize()


def read_on_that_stream(stream, earlier):
    with stream:
        torch.ones(1, device="cuda").item()


ENOUGH = {
    "device": lambda stream, earlier: torch.cuda.synchronize(),
    "stream": lambda stream, earlier: stream.synchronize(),
    "event": lambda stream, earlier: stream.record_event().synchronize(),
    "polled event": lambda stream, earlier: stream.record_event().query(),
    "stream that waits for it": through_another_stream,
    "implicit": read_on_that_stream,
}
NOT_ENOUGH = {
    "another stream": lambda stream, earlier: torch.cuda.current_stream().synchronize(),
    "implicit on another stream": lambda stream, earlier: torch.ones(1, device="cuda").item(),
    "earlier event": lambda stream, earlier: earlier.synchronize(),
    "wait on the device only": lambda stream, earlier: torch.cuda.current_stream().wait_stream(stream),
}


@pytest.mark.parametrize("name", [*ENOUGH, *NOT_ENOUGH])
def test_which_waits_end_the_race(events, name):
    stream = torch.cuda.Stream()
    earlier = stream.record_event()
    with torch.cuda.stream(stream):
        host = download()
    (ENOUGH | NOT_ENOUGH)[name](stream, earlier)
    host.sum()
    assert bool(only(events, RaceEvent)) == (name in NOT_ENOUGH)


def test_double_buffering_reads_one_half_while_the_other_fills(events):
    buffer, x = torch.zeros(2, 4).pin_memory(), torch.ones(4, device="cuda")
    buffer[0].copy_(x, non_blocking=True)
    arrived = torch.cuda.current_stream().record_event()
    buffer[1].copy_(x, non_blocking=True)
    arrived.synchronize()
    buffer[0].sum()
    assert not only(events, RaceEvent)
    buffer[1, 3].item()
    assert only(events, RaceEvent)


def test_a_pageable_target_blocks_and_so_cannot_race(events):
    torch.empty(4).copy_(torch.ones(4, device="cuda"), non_blocking=True).sum()
    assert not only(events, RaceEvent)
