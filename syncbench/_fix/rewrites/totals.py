"""Numbers that are read in each step only to be added up, or put in a list."""

from dataclasses import dataclass, field

import libcst as cst

from syncbench._fix import helpers
from syncbench._fix.changes import Change, Insert, Now, Replace, expression, replace
from syncbench._fix.facts import NUMBERS
from syncbench._fix.inference import is_count, is_new
from syncbench._fix.rewrite import Context, Declined, Edit
from syncbench._fix.rewrites.accumulator import Accumulator
from syncbench._fix.rewrites.reads import Read, user_of
from syncbench._fix.syntax import Expression, Node, code, literal, method_call, number, one_line, walk

_OTHER_WRITE = "the loop also changes it in a way that may not hold for a tensor"


def _scalar(node: Node, context: Context) -> Read | None:
    """A read of one number as it is. `int` of a float would cut it."""
    read = Read.behind(node, context)
    is_exact = read and (
        read.form in ("item", "float") or (read.form == "int" and is_count(read.tensor, context))
    )
    return read if is_exact else None


@dataclass
class _Arithmetic:
    """What is added to one total: reads, Python numbers and the total itself, joined by + - * /."""

    total: str
    context: Context
    reads: list[Read] = field(default_factory=list)
    own_mentions: list[Expression] = field(default_factory=list)
    divisions: list[cst.BinaryOperation] = field(default_factory=list)
    only_counts: bool = True
    """Whether it only adds and subtracts."""

    def add(self, node: Expression) -> bool:
        if read := _scalar(node, self.context):
            self.reads.append(read)
            return True
        if one_line(node) == self.total:
            self.own_mentions.append(node)
            return True
        if self._is_plain(node):
            self.only_counts &= isinstance(number(node), int)
            return True
        if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Minus):
            return self.add(node.expression)
        if not isinstance(node, cst.BinaryOperation):
            return False
        if isinstance(node.operator, cst.Divide) and self._is_plain(node.right):
            self.only_counts = False
            self.divisions += [] if number(node.right) else [node]
            return self.add(node.left)
        self.only_counts &= isinstance(node.operator, cst.Add | cst.Subtract)
        if isinstance(node.operator, cst.Power) and number(node.right) == 2:
            return self.add(node.left)
        is_exact = isinstance(node.operator, cst.Add | cst.Subtract | cst.Multiply)
        return is_exact and self.add(node.left) and self.add(node.right)

    def _is_plain(self, node: Expression) -> bool:
        parts = (part for part in walk(node) if isinstance(part, cst.Call | cst.Name | cst.Subscript))
        is_involved = any(_scalar(part, self.context) or one_line(part) == self.total for part in parts)
        return not is_involved and self.context.facts[node].are(*NUMBERS)


def added_on_device(node: Node, context: Context) -> Edit | None:
    """`total += loss.item()` adds on the device, and `total` is read after the loop.

    Python adds floats in float64, and so does this. Its integers have no limit, so only counts are safe.
    """
    node = user_of(node, context) or node
    if not (update := _update(node)):
        return None
    target, value = update
    own = _Arithmetic(one_line(target), context)
    if not (own.add(value) and own.reads and (own.own_mentions or isinstance(node, cst.AugAssign))):
        return None
    source = context.source
    total = Accumulator.of(target, context)
    if number(total.start) is None:
        raise Declined("it does not start from a number")
    sums = _Arithmetic(own.total, context)
    starts = [number(total.start)]
    for written in (each for each in total.mentions if not source.is_read(each)):
        statement = next(
            (a for a in source.ancestors(written) if isinstance(a, cst.BaseSmallStatement)), None
        )
        reset = source.assigned(written)
        if reset and reset.item is None and number(reset.value) is not None:
            starts.append(number(reset.value))
        elif not (statement and (other := _update(statement)) and other[0] is written and sums.add(other[1])):
            raise Declined(_OTHER_WRITE)
        elif not isinstance(statement, cst.AugAssign) and _scalar(other[1], context):
            raise Declined(_OTHER_WRITE)  # the total would be that very tensor, and `+=` would change it

    if any(source.start(read.node) < source.start(total.start) for read in sums.reads):
        return None
    is_float = all(isinstance(start, float) for start in starts)
    counts_up = sums.only_counts and not any(isinstance(start, float) for start in starts)
    are_whole = [read.form != "float" and not _has_floats(read, context) for read in sums.reads]
    changes: list[Change] = []
    condition, name = "", code(target)
    if counts_up and all(are_whole):
        adders, as_number = [helpers.COUNT_FOR_SUM] * len(sums.reads), "int({total})"
        if not all(is_count(read.tensor, context) for read in sums.reads):
            condition = "the values are always whole numbers, and their total stays below 2**63"
    elif any(are_whole) and not is_float:
        raise Declined("Python's integers have no limit and mix with any float, and a tensor's do neither")
    else:
        adders = [helpers.FLOAT_FOR_SUM if r.form == "float" else helpers.ITEM_FOR_SUM for r in sums.reads]
        as_number = f"({{total}}.item() if {context.torch}.is_tensor({{total}}) else {{total}})"
        as_number = "float({total})" if is_float else as_number
    for read, adder in zip(sums.reads, adders, strict=True):
        changes.append(replace(read.node, f"{context.helper(adder)}({{tensor}}, {name})", tensor=read.tensor))
    changes += map(_still_raising_on_zero, sums.divisions)
    looks = (each for each in total.mentions if source.is_read(each) and each not in sums.own_mentions)
    changes += [replace(each, as_number, total=each) for each in looks]
    final = as_number.format(total=name)
    changes.append(Insert(total.last, f"{name} = {final[1:-1] if final[0] == '(' else final}"))
    return Edit(
        "adds up on the device, and reads the total when it is needed",
        changes,
        condition,
        total.mentions[-1],
        defers=True,
        changes_logging=True,
    )


def _has_floats(read: Read, context: Context) -> bool:
    return any("float" in dtype for dtype in context.facts[read.tensor].each("dtype"))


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
    user = user_of(node, context)
    appended = method_call(user.value if isinstance(user, cst.Expr) else node, ["append"])
    if not (appended and _appended_read(appended.call, context)):
        return None
    values = Accumulator.of(appended.receiver, context)
    calls = (context.source.parent(context.source.parent(each)) for each in values.mentions)
    reads = [read for call in calls if (read := _appended_read(call, context))]
    if literal(values.start) != [] or len(reads) < len(values.mentions):
        raise Declined("the loop does more with the list than to append tensors' values")
    if len({read.form for read in reads}) > 1:
        raise Declined("the values are read in different ways")
    changes: list[Change] = [  # a copy, where the tensor may be changed in place later
        replace(r.node, "{tensor}.detach()" + ".clone()" * (not is_new(r.tensor, context)), tensor=r.tensor)
        for r in reads
    ]
    name, value = code(appended.receiver), "value.item()" if reads[0].form == "item" else "float(value)"
    changes.append(
        Insert(values.last, f"{name} = [{value} for value in {context.helper(helpers.TO_HOST)}({name})]")
    )
    return Edit(
        "keeps the values on the device, and reads them after the loop",
        changes,
        subject=values.mentions[-1],
        defers=True,
        changes_logging=True,
    )


def _appended_read(node: Node, context: Context) -> Read | None:
    appended = method_call(node, ["append"])
    read = Read.behind(appended.call.args[0].value, context) if appended and appended.call.args else None
    return read if read and read.form in ("item", "float") else None
