"""Which arguments a kernel may write, read from its source, for when it is not run."""

import ast
import functools
import inspect
from collections import defaultdict
from typing import Any

from triton.runtime.jit import JITFunction

_STORES = ("store", "scatter", "atomic_")


@functools.lru_cache(maxsize=1024)
def parameters_written(kernel: Any) -> frozenset[str]:
    """Those from which the pointer of some store derives, on any path."""
    nodes = list(ast.walk(ast.parse(kernel.src)))
    made_from: defaultdict[str, set[str]] = defaultdict(set)
    for node in nodes:
        if isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign)) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                for name in _names_in(target):
                    made_from[name] |= _names_in(node.value)
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    pending = [name for call in calls for part in _pointers_in(call, kernel) for name in _names_in(part)]
    found = set()
    while pending:
        found.add(name := pending.pop())
        pending += made_from[name] - found
    return frozenset(found.intersection(kernel.arg_names))


def _pointers_in(call: ast.Call, kernel: Any) -> list[ast.expr]:
    """The parts of a call through which it may store."""
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    if _name_of(call).startswith(_STORES):  # the function itself may be a descriptor's method
        return [call.func, *call.args[:1], *([keywords["pointer"]] if "pointer" in keywords else [])]
    helper = {**kernel.fn.__globals__, **inspect.getclosurevars(kernel.fn).nonlocals}.get(_name_of(call))
    if not isinstance(helper, JITFunction) or helper is kernel:
        return []
    given = {**dict(zip(helper.arg_names, call.args, strict=False)), **keywords}
    return [given[name] for name in parameters_written(helper) if name in given]


def _name_of(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _names_in(node: ast.AST) -> set[str]:
    """An offset that was loaded through a pointer does not point where that does."""
    if isinstance(node, ast.Name):
        return {node.id}
    if isinstance(node, ast.Call) and _name_of(node) == "load":
        return set()
    return set().union(*map(_names_in, ast.iter_child_nodes(node)))
