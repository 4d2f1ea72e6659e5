"""Which of the proposals hold. They are tried together, and a group that fails is split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Item = TypeVar("Item")
Proof = TypeVar("Proof")


@dataclass(frozen=True)
class Failure(Generic[Item]):
    reason: str
    culprits: Sequence[Item] = ()
    """Where the run itself shows which are at fault."""


@dataclass
class Found(Generic[Item, Proof]):
    kept: list[Item] = field(default_factory=list)
    proof: Proof | None = None
    """From the run that had exactly the items of `kept`."""
    rejected: dict[Item, str] = field(default_factory=dict)


def search(
    items: Sequence[Item], attempt: Callable[[list[Item]], Proof | Failure[Item]]
) -> Found[Item, Proof]:
    """Each group is tried on top of all that is kept, so no two edits are kept that fail only together."""
    found = Found[Item, Proof]()
    groups = [list(items)]
    while groups:
        if not (group := groups.pop()):
            continue
        outcome = attempt([item for item in items if item in found.kept or item in group])
        if not isinstance(outcome, Failure):
            found.kept, found.proof = [*found.kept, *group], outcome
        elif culprits := [item for item in group if item in outcome.culprits or len(group) == 1]:
            found.rejected |= dict.fromkeys(culprits, outcome.reason)
            groups.append([item for item in group if item not in culprits])
        else:
            groups += [group[len(group) // 2 :], group[: len(group) // 2]]
    return found
