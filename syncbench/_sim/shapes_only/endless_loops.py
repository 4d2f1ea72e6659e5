"""Ending a loop that waits for a value which `--shapes-only` made up, and which may so never come."""

import ast
import functools
import linecache
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from syncbench._source.sites import Locator, RawStack

MOST_READS = 300
MOST_READS_IN_DOUBT = 5000
"""For a loop whose ways out the source does not explain, such as `while not solver.done:`."""
_FEWEST_READS = 20
_MOST_SECONDS = 20
"""Of CPU time. A large model would take many minutes to reach `MOST_READS`."""
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_BOUNDS = ("time", "monotonic", "perf_counter", "len")

Loop = ast.For | ast.AsyncFor | ast.While


class EndlessLoop(BaseException):
    """No `Exception`, or a loop that retries after errors would go on."""


@dataclass
class _Reads:
    count: int = 0
    first_at: float = field(default_factory=time.process_time)


class LoopWatch:
    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        self._reads: dict[RawStack, _Reads] = {}

    def read_invented(self, stack: RawStack) -> None:
        """Count a read of an invented value, and raise if a loop seems to wait for another."""
        reads = self._reads.setdefault(stack, _Reads())
        reads.count += 1
        if reads.count < _FEWEST_READS or not (found := _unbounded_loop(stack)):
            return
        depth, line, is_sure = found
        is_slow = time.process_time() - reads.first_at > _MOST_SECONDS
        if (is_sure and (is_slow or reads.count >= MOST_READS)) or reads.count >= MOST_READS_IN_DOUBT:
            loop = self._locator.resolve(((stack[depth][0], line),)).stack[0]
            raise EndlessLoop(
                f"the loop at {loop.file}:{line} {'waits' if is_sure else 'seems to wait'} for a value that "
                f"--shapes-only made up, and has read it {reads.count} times: "
                "bound the loop, give --max-updates, or run without --shapes-only"
            )


@functools.lru_cache(maxsize=1024)
def _unbounded_loop(stack: RawStack) -> tuple[int, int, bool] | None:
    """Its frame, its line, and whether every way out surely depends on the read."""
    is_nearest = True
    for depth, (code, line) in enumerate(stack):
        loops = _loops_around(code.co_filename, line)
        for loop in filter(_is_open_ended, loops):
            exits = list(_exit_tests(loop))
            if not any(_is_bounded(test, loop, line) for test in exits):
                derived = _names_derived(loop, line)
                depends = bool(exits) and all(_depends(test, line, derived) for test in exits)
                if depends or (is_nearest and loop is loops[0]):
                    return depth, loop.lineno, depends and is_nearest
        is_nearest = is_nearest and not loops
    return None


def _loops_around(file: str, line: int) -> list[Loop]:
    """Within one function, innermost first."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    around = [node for node in ast.walk(tree) if isinstance(node, _LOOPS + _FUNCTIONS) and _spans(node, line)]
    start = max((node.lineno for node in around if isinstance(node, _FUNCTIONS)), default=0)
    return [node for node in reversed(around) if isinstance(node, _LOOPS) and node.lineno >= start]


def _spans(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def _is_open_ended(loop: Loop) -> bool:
    if isinstance(loop, ast.While):
        return True
    return isinstance(loop.iter, ast.Call) and ast.unparse(loop.iter.func).endswith(("count", "cycle"))


def _exit_tests(loop: Loop) -> Iterator[ast.expr]:
    """The conditions each of which can end the loop alone."""
    if isinstance(loop, ast.While) and not isinstance(loop.test, ast.Constant):
        yield from _parts(loop.test, ast.And)
    for node in ast.walk(loop):
        branches = (*node.body, *node.orelse) if isinstance(node, ast.If) else ()
        if isinstance(node, ast.If) and any(isinstance(each, ast.Break | ast.Return) for each in branches):
            yield from _parts(node.test, ast.Or)


def _parts(test: ast.expr, joined_by: type[ast.boolop]) -> list[ast.expr]:
    return test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, joined_by) else [test]


def _is_bounded(test: ast.expr, loop: Loop, line: int) -> bool:
    """Whether it looks at a counter, a clock or a length, and not at what was read."""
    counters = _names(node.target for node in ast.walk(loop) if isinstance(node, ast.AugAssign | ast.For))
    names = _names([test])
    is_counted = bool(names & counters) or any(name.rpartition(".")[2] in _BOUNDS for name in names)
    return is_counted and not _depends(test, line, _names_derived(loop, line))


def _depends(test: ast.expr, line: int, derived: set[str]) -> bool:
    names = _names([test])
    # On the reading line itself, a comparison of bare names is the other half of `x.max() > 0 and i < n`.
    reads = _spans(test, line) and any(isinstance(node, ast.Call | ast.Subscript) for node in ast.walk(test))
    return reads or bool(names & derived)


def _names_derived(loop: Loop, line: int) -> set[str]:
    """Those that the loop assigns on the reading line, or from other such names."""
    derived: set[str] = set()
    statements = [node for node in ast.walk(loop) if isinstance(node, ast.Assign | ast.AugAssign | ast.If)]
    for _ in range(4):
        for node in statements:
            if isinstance(node, ast.If):
                if _depends(node.test, line, derived):  # as in `if error < limit: done = True`
                    derived |= _names(
                        t for each in node.body if isinstance(each, ast.Assign) for t in each.targets
                    )
            elif (
                _spans(node, line) or _names([node.value]) & derived or _is_compared_tensor(node, loop, line)
            ):
                derived |= _names(node.targets if isinstance(node, ast.Assign) else [node.target])
    return derived


def _is_compared_tensor(node: ast.Assign | ast.AugAssign, loop: Loop, line: int) -> bool:
    """In `while error > limit:` the test itself reads, and then what the loop computes into it counts."""
    if not isinstance(node, ast.Assign) or not any(isinstance(n, ast.Call) for n in ast.walk(node.value)):
        return False
    return any(_spans(test, line) and _names([test]) & _names(node.targets) for test in _exit_tests(loop))


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    """Whole dotted names: `self.error` is not also `self`."""
    names, pending = set(), list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            names.add(ast.unparse(node.func))
            pending += [node.func.value, *node.args]
        elif isinstance(node, ast.Name | ast.Attribute):
            names.add(ast.unparse(node))
        else:
            pending += ast.iter_child_nodes(node)
    return names
