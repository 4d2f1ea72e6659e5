"""The kernels that are left of a compiled graph, once inductor has fused what it generates.

A chain of elementwise operators, norms and reductions becomes one kernel, which ends where a library's kernel
needs its result. What is made and used up inside it never reaches memory.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from syncbench._events import Event, Launch, Operand, StepEnd

_REDUCING = frozenset({"reduction", "norm", "softmax"})
_FUSING = _REDUCING | {"pointwise", "strided", "transposing", "concatenation", "batch_norm", "other"}
_LEADING = frozenset({"gather", "pooling", "interpolation"})
"""They would compute an input several times, so that is stored first. What follows fuses with them."""


@dataclass(eq=False)
class _Kernel:
    """A launch, and the launches that have been fused into it."""

    place: int
    members: list[Launch]
    is_open: bool
    """It is generated, and no other kernel has needed its results yet."""
    reads: set[tuple["_Value", Operand]] = field(default_factory=set)
    values: list["_Value"] = field(default_factory=list)


@dataclass(eq=False)
class _Value:
    """What a storage holds between two writes."""

    writer: _Kernel | None = None
    nbytes: int = 0
    is_read: bool = False
    is_stored: bool = False
    changes_input: bool = False


def fused(events: Iterable[Event]) -> Iterator[Event]:
    """A fused kernel stands where its last operator did."""
    step: list[Event] = []
    for event in events:
        step.append(event)
        if isinstance(event, StepEnd):
            yield from _fused_step(step)
            step = []
    yield from _fused_step(step)


def _fused_step(events: list[Event]) -> Iterator[Event]:
    graphs: defaultdict[int, dict[int, Launch]] = defaultdict(dict)
    placed: dict[int, Event] = {}
    for place, event in enumerate(events):
        if isinstance(event, Launch) and event.graph:
            graphs[event.graph][place] = event
        else:
            placed[place] = event
    for launches in graphs.values():
        placed |= {kernel.place: _launch_of(kernel) for kernel in _kernels_of(launches)}
    return (placed[place] for place in sorted(placed))


def _kernels_of(launches: dict[int, Launch]) -> list[_Kernel]:
    kernels: dict[int, _Kernel] = {}
    held: defaultdict[int, _Value] = defaultdict(_Value)
    for place, launch in launches.items():
        kernel = kernels[place] = _Kernel(place, [launch], is_open=launch.family in _FUSING | _LEADING)
        for operand in launch.reads:
            value = held[operand[0]]
            value.is_read = True
            if (writer := value.writer) and writer is not kernel:
                if writer.is_open and launch.family in _FUSING:
                    _absorb(kernel, kernels.pop(writer.place))
                else:
                    writer.is_open, value.is_stored = False, True
            kernel.reads.add((value, operand))
        for storage, _, nbytes in launch.writes:
            before = held.get(storage)
            changes_input = before is not None and (before.changes_input or not before.writer)
            if before:
                before.changes_input = False
            held[storage] = _Value(kernel, nbytes, changes_input=changes_input)
            kernel.values.append(held[storage])
    return list(kernels.values())


def _absorb(kernel: _Kernel, earlier: _Kernel) -> None:
    for value in earlier.values:
        value.writer = kernel
    kernel.members[:0] = earlier.members
    kernel.reads |= earlier.reads
    kernel.values += earlier.values


def _launch_of(kernel: _Kernel) -> Launch:
    members = kernel.members
    if members[-1].family not in _FUSING | _LEADING:
        return members[-1]
    nbytes = sum(operand[2] for value, operand in kernel.reads if value.writer is not kernel)
    # What nothing in the graph reads is one of its results.
    nbytes += sum(
        each.nbytes for each in kernel.values if each.is_stored or each.changes_input or not each.is_read
    )
    return replace(
        members[-1],
        family="norm" if any(each.family in _REDUCING for each in members) else "generated",
        nbytes=nbytes,
        elements=max(each.elements for each in members),
        kernels=max(each.kernels for each in members),
        is_batched=all(each.is_batched for each in members),
        host_weight=1,
        host_us=sum(each.host_us for each in members),
    )
