"""Numbers that are read in each step only to be added up, or put in a list."""

from dataclasses import dataclass, field

import libcst as cst

from syncbench._fix.changes import Change, Insert, Now, Replace, expression, replace
from syncbench._fix.facts import NUMBERS
from syncbench._fix.rewrite import Context, Declined, Edit
from syncbench._fix.rewrites.accumulator import Accumulator
from syncbench._fix.syntax import Expression, Node, code, literal, method_call, number, one_line, walk

_OTHER_WRITE = "the loop also changes it in a way that may not hold for a tensor"


@dataclass(frozen=True)
class _Read:
    """`tensor.item()` or `float(tensor)`."""

    node: Expression
    tensor: Expression
    is_float: bool
    detached: str
    """A template for the tensor without its graph or any dimensions."""

    @classmethod
    def at(cls, node: Node, context: Context) -> "_Read | None":
        if not isinstance(node, cst.Call):
            return None
        item, name = method_call(node, ["item"]), context.source.called(node)
        if item:
            tensor = item.receiver
        elif name in ("builtins.float", "builtins.int") and len(node.args) == 1:
            tensor = node.args[0].value
            tensor = inner.receiver if (inner := method_call(tensor, ["item"])) else tensor
        else:
            return None
        while step := method_call(tensor, ("cpu", "detach")):
            tensor = step.receiver
        seen = context.facts[tensor]
        kinds = {"float" in dtype for dtype in seen.each("dtype")}
        if not seen.are("tensor", on_device=True) or any("complex" in dtype for dtype in seen.each("dtype")):
            return None
        if len(kinds) > 1 or (name == "builtins.int" and True in kinds):
            return None
        detached = "{tensor}" + ".detach()" * (True in kinds) + ".reshape(())" * (seen.each("ndim") != {0})
        return cls(node, tensor, True in kinds or name == "builtins.float", detached)


@dataclass
class _Arithmetic:
    """What is added to one total: reads, Python numbers and the total itself, joined by + - * /."""

    total: str
    context: Context
    reads: list[_Read] = field(default_factory=list)
    own_mentions: list[Expression] = field(default_factory=list)
    divisions: list[cst.BinaryOperation] = field(default_factory=list)
    has_floats: bool = False

    def add(self, node: Expression) -> bool:
        if read := _Read.at(node, self.context):
            self.reads.append(read)
            self.has_floats |= read.is_float
            return True
        if one_line(node) == self.total:
            self.own_mentions.append(node)
            return True
        if self._is_plain(node):
            self.has_floats |= "float" in self.context.facts[node].each("type")
            return True
        if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Minus):
            return self.add(node.expression)
        if not isinstance(node, cst.BinaryOperation):
            return False
        if isinstance(node.operator, cst.Divide) and self._is_plain(node.right):
            self.has_floats = True
            self.divisions += [] if number(node.right) else [node]
            return self.add(node.left)
        is_exact = isinstance(node.operator, cst.Add | cst.Subtract | cst.Multiply)
        return is_exact and self.add(node.left) and self.add(node.right)

    def _is_plain(self, node: Expression) -> bool:
        parts = (part for part in walk(node) if isinstance(part, cst.Call | cst.Name | cst.Subscript))
        is_involved = any(_Read.at(part, self.context) or one_line(part) == self.total for part in parts)
        return not is_involved and self.context.facts[node].are(*NUMBERS)


def added_on_device(node: Node, context: Context) -> Edit | None:
    """`total += loss.item()` becomes `total += loss.detach().double()`, which is read after the loop.

    Python adds in float64, and so does this: a sum in the loss's own dtype would lose the later terms.
    """
    if not (update := _update(node)):
        return None
    target, value = update
    own = _Arithmetic(one_line(target), context)
    if not (own.add(value) and own.reads and (own.own_mentions or isinstance(node, cst.AugAssign))):
        return None
    source = context.source
    total = Accumulator.of(target, source)
    if number(total.start) is None:
        raise Declined("it does not start from a number")
    sums = _Arithmetic(own.total, context, has_floats=isinstance(number(total.start), float))
    for written in (each for each in total.mentions if not source.is_read(each)):
        statement = next(
            (a for a in source.ancestors(written) if isinstance(a, cst.BaseSmallStatement)), None
        )
        reset = source.assigned(written)
        if reset and reset.item is None and number(reset.value) is not None:
            sums.has_floats |= isinstance(number(reset.value), float)
        elif not (statement and (other := _update(statement)) and other[0] is written and sums.add(other[1])):
            raise Declined(_OTHER_WRITE)
        elif not isinstance(statement, cst.AugAssign) and _Read.at(other[1], context):
            raise Declined(_OTHER_WRITE)  # the total would be that very tensor, and `+=` would change it

    python_type = "float" if sums.has_floats else "int"
    changes: list[Change] = []
    for read in sums.reads:
        is_long = context.facts[read.tensor].are("tensor", dtype="int64")
        cast = ".double()" if sums.has_floats else "" if is_long else ".long()"
        changes.append(replace(read.node, read.detached + cast, tensor=read.tensor))
    changes += map(_still_raising_on_zero, sums.divisions)
    looks = (each for each in total.mentions if source.is_read(each) and each not in sums.own_mentions)
    changes += [replace(each, f"{python_type}({{total}})", total=each) for each in looks]
    changes.append(Insert(total.last, f"{code(target)} = {python_type}({code(target)})"))
    caveat = "the sum is in float64, which Apple's MPS lacks" * sums.has_floats
    return Edit(
        "adds up on the device, and reads the total when it is needed",
        changes,
        caveat,
        total.mentions[-1],
        defers=True,
        changes_logging=True,
    )


def _update(node: Node) -> tuple[Expression, Expression] | None:
    if isinstance(node, cst.AugAssign) and isinstance(node.operator, cst.AddAssign | cst.SubtractAssign):
        return node.target, node.value
    if isinstance(node, cst.Assign) and len(node.targets) == 1:
        return node.targets[0].target, node.value
    return None


def _still_raising_on_zero(division: cst.BinaryOperation) -> Replace:
    """A tensor divided by zero is infinite, where a number raises."""

    def build(now: Now) -> Node:
        inverse = expression("(1 / {divisor})", divisor=now(division.right))
        old: cst.BinaryOperation = now(division)
        return old.with_changes(operator=cst.Multiply(), right=inverse)

    return Replace(division, build)


def collected_on_device(node: Node, context: Context) -> Edit | None:
    """`losses.append(loss.item())` keeps the tensor, and the whole list is read after the loop."""
    appended = method_call(node, ["append"])
    if not (appended and _appended_read(node, context)):
        return None
    values = Accumulator.of(appended.receiver, context.source)
    calls = (context.source.parent(context.source.parent(each)) for each in values.mentions)
    reads = [read for call in calls if (read := _appended_read(call, context))]
    if literal(values.start) != [] or len(reads) < len(values.mentions):
        raise Declined("the loop does more with the list than to append tensors' values")
    if len({context.facts[read.tensor].only("dtype") for read in reads}) > 1:
        raise Declined("the values differ in dtype, which stacking them would merge")
    name = code(appended.receiver)
    changes: list[Change] = [  # a copy, since the tensor may be changed in place later
        replace(read.node, f"{read.detached}.clone()", tensor=read.tensor) for read in reads
    ]
    changes.append(Insert(values.last, f"{name} = {context.torch}.stack({name}).tolist() if {name} else []"))
    return Edit(
        "keeps the values on the device, and reads them after the loop",
        changes,
        subject=values.mentions[-1],
        defers=True,
        changes_logging=True,
    )


def _appended_read(node: Node, context: Context) -> _Read | None:
    appended = method_call(node, ["append"])
    read = (
        _Read.at(appended.call.args[0].value, context) if appended and len(appended.call.args) == 1 else None
    )
    keeps_its_type = read and (method_call(read.node, ["item"]) or ".detach()" in read.detached)
    return read if keeps_its_type else None
