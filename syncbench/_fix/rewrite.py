"""What a rewrite is given, and what it gives back."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import libcst as cst

from syncbench._fix.changes import Change, Define
from syncbench._fix.facts import Facts
from syncbench._fix.source import Source
from syncbench._fix.syntax import Expression, Node, arguments, method_call, own_nodes
from syncbench._record.result import Site


class Declined(Exception):
    """The rewrite fits, but would not be right for all inputs. The user reads the message."""


@dataclass(frozen=True)
class Edit:
    summary: str
    """What it does, for the report. Backticks mark code."""
    changes: Sequence[Change]
    caveat: str = ""
    """What a reviewer should know, though the results are the same."""
    subject: Node | None = None
    """For an edit that several statements ask for: a node that is the same each time."""
    defers: bool = False
    """It reads a value later and less often, so syncs may appear in the statements that it writes."""
    changes_logging: bool = False
    """What it computes may never reach the parameters, so that only `--same` can check it."""


@dataclass
class Context:
    """The surroundings of one node."""

    source: Source
    facts: Facts
    statement: Node
    open_source: Callable[[str], Source | None]
    """Gives another file of the repository."""
    definitions: list[Change] = field(default_factory=list)
    """What the code of the edit relies on."""

    @property
    def torch(self) -> str:
        """The name of `torch` here. The edit imports it where it has none."""
        name = self.source.torch_name(self.statement)
        if name is None:
            self.definitions.append(Define(self.statement, "import torch"))
        return name or "torch"

    def helper(self, name: str, definition: str) -> str:
        """Add a function to the file, unless an earlier fix did. `definition` has `{name}` and `{torch}`."""
        torch = self.source.torch_name(self.source.module.body[-1])
        if definition.format(name=name, torch=torch or "torch") in self.source.module.code:
            return name
        name = self.source.unused_name(name)
        if torch is None:
            self.definitions.append(Define(self.statement, "import torch"))
        self.definitions.append(Define(self.statement, definition.format(name=name, torch=torch or "torch")))
        return name

    def operands(self, node: Node, name: str, *parameters: str) -> dict[str, Expression] | None:
        """The arguments of `torch.name(input, ...)` or `input.name(...)`, by name."""
        if isinstance(node, cst.Call) and self.source.called(node) == f"torch.{name}":
            return arguments(node, "input", *parameters)
        called = method_call(node, [name])
        if not (called and self.facts[called.receiver].are("tensor")):
            return None
        given = arguments(called.call, *parameters)
        return None if given is None else {"input": called.receiver, **given}

    def maker(self, made_at: tuple[str, int] | None, classes: Collection[str]) -> tuple[cst.Call, str] | None:
        """The one call of one of these classes at that line, and the class."""
        source = self.open_source(made_at[0]) if made_at else None
        if not (source and made_at and (statement := source.statement_at(made_at[1]))):
            return None
        calls = (node for node in own_nodes(statement) if isinstance(node, cst.Call))
        found = [(call, name) for call in calls if (name := source.called(call)) in classes]
        return found[0] if len(found) == 1 else None


@dataclass(frozen=True)
class Rewrite:
    name: str
    addresses: Callable[[Site], bool]
    """Which of a statement's sites it can remove."""
    propose: Callable[[Node, Context], Edit | None]
    """Called with each node of that statement. None where it does not fit."""
