"""Random programs over streams, events and pinned buffers, against a search of all their possible orders.

The search knows nothing of clocks. It runs the host and each stream as a machine of its own, one step at
a time in every order that CUDA allows. Two uses race if the later one in the program can come first.
"""

import random
from dataclasses import dataclass, field

import pytest
import torch

from syncbench._events import RaceEvent

STREAMS, EVENTS, STATEMENTS = 3, 2, 16
PARTS = {":4": {0, 1, 2, 3}, "4:": {4, 5, 6, 7}, "2:6": {2, 3, 4, 5}}
STRIDED_PARTS = {**PARTS, "::2": {0, 2, 4, 6}, "1::2": {1, 3, 5, 7}}


@dataclass
class Statement:
    source: str
    stream: int | None = None
    """The stream on which it queues something."""
    reads: set = field(default_factory=set)
    writes: set = field(default_factory=set)
    after: list = field(default_factory=list)
    """Statements whose queued part must be over before this one's starts."""
    host_awaits: list = field(default_factory=list)
    """Statements whose queued part must be over before the host goes on."""


def random_program(rng):
    program, recorded = [], {}

    def part(name, parts):
        buffer, (index, elements) = rng.randrange(2), rng.choice(list(parts.items()))
        memory = "device" if name == "device" else "pinned"
        return f"{name}[{buffer}][{index}]", {(memory, buffer, element) for element in elements}

    def queued_on(*streams):
        return [at for at, statement in enumerate(program) if statement.stream in streams]

    while (at := len(program)) < STATEMENTS:
        stream, other, event = rng.randrange(STREAMS), rng.randrange(STREAMS), rng.randrange(EVENTS)
        (x, xs), (y, ys) = part("device", STRIDED_PARTS), part("device", STRIDED_PARTS)
        (p, ps), (h, hs) = part("pinned", PARTS), part(rng.choice(["pinned", "array"]), STRIDED_PARTS)
        on, last = f"with streams[{stream}]: ", [recorded[event]] if event in recorded else []
        record = Statement(f"events[{event}].record(streams[{stream}])", stream)
        choices = [
            (2, Statement(f"{on}{x}.copy_({y} + 1)", stream, ys, xs)),
            (2, Statement(f"{on}{x}.sum()", stream, xs)),
            (3, Statement(f"{on}{x}.copy_({p}, non_blocking=True)", stream, ps, xs)),
            (3, Statement(f"{on}{p}.copy_({x}, non_blocking=True)", stream, xs, ps)),
            (1, Statement(f"{on}{x}.copy_({p})", stream, ps, xs, host_awaits=[at])),
            (1, Statement(f"{on}{x}.sum().item()", stream, xs, host_awaits=[at])),
            (3, Statement(f"{h}.sum()", reads=hs)),
            (3, Statement(f"{h} = {at}", writes=hs)),
            (4, record),
            (3, Statement(f"streams[{stream}].wait_event(events[{event}])", stream, after=last)),
            (
                4,
                Statement(f"streams[{stream}].wait_stream(streams[{other}])", stream, after=queued_on(other)),
            ),
            (2, Statement(f"events[{event}].synchronize()", host_awaits=last)),
            (2, Statement(f"streams[{stream}].synchronize()", host_awaits=queued_on(stream))),
            (1, Statement("torch.cuda.synchronize()", host_awaits=queued_on(*range(STREAMS)))),
        ]
        weights, statements = zip(*choices, strict=True)
        program += rng.choices(statements, weights)
        if program[-1] is record:
            recorded[event] = at
    return program


def conflict(earlier, later):
    if later.stream is None:  # the host may overwrite a download that it has given up on
        return earlier.writes & later.reads or earlier.reads & later.writes
    return earlier.writes & (later.reads | later.writes) or earlier.reads & later.writes


def races_by_search(program):
    races, seen, states = set(), set(), [(0, frozenset())]
    while states:
        issued, pending = state = states.pop()
        if state in seen:
            continue
        seen.add(state)
        runnable = []
        if issued < len(program) and not (issued and pending & {*program[issued - 1].host_awaits}):
            is_queued = program[issued].stream is not None
            states.append((issued + 1, pending | {issued} if is_queued else pending))
            runnable += [] if is_queued else [issued]
        for stream in range(STREAMS):
            head = min((at for at in pending if program[at].stream == stream), default=None)
            if head is not None and not pending & {*program[head].after}:
                states.append((issued, pending - {head}))
                runnable.append(head)
        races |= {(a, b) for b in runnable for a in pending if a < b and conflict(program[a], program[b])}
    return races


def races_found(program, session):
    pinned = [torch.zeros(8).pin_memory() for _ in range(2)]
    names = {
        "torch": torch,
        "streams": [torch.cuda.default_stream(), *(torch.cuda.Stream() for _ in range(STREAMS - 1))],
        "events": [torch.cuda.Event() for _ in range(EVENTS)],
        "device": [torch.zeros(8, device="cuda") for _ in range(2)],
        "pinned": pinned,
        "array": [buffer.numpy() for buffer in pinned],
    }
    torch.cuda.synchronize()
    events = []
    with session.listening(lambda event: events.append(event)):
        exec(compile("\n".join(statement.source for statement in program), "<program>", "exec"), names)
        torch.cuda.synchronize()
    return [event for event in events if isinstance(event, RaceEvent)]


@pytest.mark.parametrize("seed", range(4))
def test_the_finder_agrees_with_a_search_of_all_orders(sim, seed):
    rng, kinds, quiet = random.Random(seed), set(), 0
    for _ in range(150):
        program = random_program(rng)
        listing = "\n".join(f"{at}: {statement.source}" for at, statement in enumerate(program))
        possible, found = races_by_search(program), races_found(program, sim.session)
        pairs = {(race.earlier.line - 1, race.later.line - 1) for race in found}
        assert pairs <= possible, listing
        # Of the earlier uses on one stream only the latest is named, since a wait for it mends them all.
        assert {(program[a].stream, b) for a, b in pairs} == {(program[a].stream, b) for a, b in possible}, (
            listing
        )
        kinds |= {race.kind for race in found}
        quiet += not possible
    assert kinds == {"download", "upload", "stream_write", "stream_read"}
    assert quiet >= 10
