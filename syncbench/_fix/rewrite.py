"""What a rewrite is given, and what it gives back."""

import ast
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

import libcst as cst

from syncbench._fix.changes import Change, Define
from syncbench._fix.facts import Facts
from syncbench._fix.helpers import Helper
from syncbench._fix.source import Source
from syncbench._fix.syntax import Expression, Node, arguments, code, method_call, own_nodes
from syncbench._record.result import Site


class Declined(Exception):
    """The rewrite fits, but would not be right for all inputs. The user reads the message."""


@dataclass(frozen=True)
class Edit:
    summary: str
    """What it does, for the report. Backticks mark code."""
    changes: Sequence[Change]
    condition: str = ""
    """What must be true for it to be right, and cannot be checked. An edit with a condition is unsafe."""
    subject: Node | None = None
    """For an edit that several statements ask for: a node that is the same each time."""
    defers: bool = False
    """It reads a value later and less often, so syncs may appear in the statements that it writes."""
    keeps_a_wait: bool = False
    """It merges reads, so the host still waits at about the same place."""
    moved: Sequence[Node] = ()
    """The nodes whose text it repeats elsewhere. Other edits inside them have to take another round."""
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
    search: Callable[[str], Iterable[Source]]
    """Gives the files of the repository that ran and that match a pattern."""
    sites: Sequence[Site]
    """Those of the statement that the rewrite addresses."""
    taken: Collection[str] = ()
    """The variables that other edits add to this function."""
    names: list[str] = field(default_factory=list)
    """The variables that this edit adds."""
    followed: set[Node] = field(default_factory=set)
    """The variables whose values are being looked into, so that a circle of assignments ends."""
    definitions: list[Change] = field(default_factory=list)
    """What the code of the edit relies on."""

    @property
    def torch(self) -> str:
        """The name of `torch` here. The edit imports it where it has none."""
        name = self.source.torch_name(self.statement)
        if name is None:
            self.definitions.append(Define(self.statement, "import torch"))
        return name or "torch"

    def helper(self, helper: Helper) -> str:
        """The name of a function that the file gains, unless an earlier edit has added it."""
        torch = self.source.torch_name(self.source.module.body[-1])
        for each in self.source.module.body:
            if isinstance(each, cst.FunctionDef) and each.name.value.startswith(helper.name):
                wanted = helper.code.format(name=each.name.value, torch=torch or "torch")
                if ast.dump(ast.parse(code(each))) == ast.dump(ast.parse(wanted)):
                    return each.name.value
        name = self.source.unused_name(helper.name)
        if torch is None:
            self.definitions.append(Define(self.statement, "import torch"))
        self.definitions.append(Define(self.statement, helper.code.format(name=name, torch=torch or "torch")))
        return name

    def new_name(self, word: str) -> str:
        self.names.append(self.source.unused_name(word, [*self.taken, *self.names]))
        return self.names[-1]

    def is_private(self, name: cst.Name) -> bool:
        """Whether all code that can reach the variable is in this file, and names it."""
        return self.source.is_private(name, is_script=self.facts.is_script(self.source))

    def operator(self, node: Node) -> str:
        """`name` for a call of `torch.name`, of `F.name` or of a tensor's method `name`, or else ""."""
        if not isinstance(node, cst.Call):
            return ""
        module, _, name = self.source.called(node).rpartition(".")
        if module in ("torch", "torch.nn.functional"):
            return name
        is_method = isinstance(node.func, cst.Attribute) and self.facts[node.func.value].are("tensor")
        return node.func.attr.value if isinstance(node.func, cst.Attribute) and is_method else ""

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
