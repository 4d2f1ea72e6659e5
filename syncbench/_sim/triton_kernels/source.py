"""A kernel's Python, made to mean what it means to Triton's compiler."""

import ast
import builtins
import functools
import inspect
import textwrap
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from syncbench._sim.triton_kernels import libdevice

_semantic = interpreter.interpreter_semantic
_functions: weakref.WeakKeyDictionary[Callable[..., Any], Callable[..., Any]] = weakref.WeakKeyDictionary()


def interpreted(kernel: Any) -> Callable[..., Any]:
    """The function of a `@triton.jit`, to be called while `triton.language` is switched over."""
    if kernel.fn not in _functions:
        _functions[kernel.fn] = _rewritten(kernel)
    return _functions[kernel.fn]


def _rewritten(kernel: Any) -> Callable[..., Any]:
    function = kernel.fn
    tree = ast.parse(textwrap.dedent("".join(kernel.raw_src)))
    tree = ast.fix_missing_locations(_AsCompiled().visit(tree))
    ast.increment_lineno(tree, function.__code__.co_firstlineno - 1)
    visible = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    names = {**_BUILTINS, **{name: _as_interpreted(value) for name, value in visible.items()}}
    defined: dict[str, Any] = {}
    exec(compile(tree, function.__code__.co_filename, "exec"), names, defined)
    (rewritten,) = defined.values()
    rewritten.__defaults__ = function.__defaults__
    return rewritten  # type: ignore[no-any-return]


def _as_interpreted(value: Any) -> Any:
    """A function of the language that was imported by name has not been switched over with its module."""
    if inspect.isfunction(value):
        value = libdevice.for_cuda(value)
        if tl.core.is_builtin(value):
            return functools.partial(value, _semantic=_semantic)
    return value


def _call_to(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(args), [])


class _AsCompiled(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.decorator_list, node.returns, node.args.defaults = [], None, []
        for parameter in node.args.args:
            parameter.annotation = None
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        node.value = _call_to("__assigned", self.visit(node.value))
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        """Python's `and` would take a whole block for true."""
        no_parameters = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
        operands = (ast.Lambda(no_parameters, self.visit(value)) for value in node.values)
        return _call_to("__logical", ast.Constant(isinstance(node.op, ast.And)), *operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return _call_to("__not", self.visit(node.operand))
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """`a < b < c` is an `and` too."""
        if len(node.ops) == 1:
            return self.generic_visit(node)
        lefts = [node.left, *node.comparators]
        pairs = zip(lefts, node.ops, node.comparators, strict=False)
        return self.visit_BoolOp(ast.BoolOp(ast.And(), [ast.Compare(a, [op], [b]) for a, op, b in pairs]))


def _assigned(value: Any) -> Any:
    """A number in a variable is a tensor."""
    return _semantic.to_tensor(value, False)


def _logical(is_and: bool, *operands: Callable[[], Any]) -> Any:
    tensors = []
    for operand in operands:
        value = operand()
        if isinstance(value, tl.tensor):
            tensors.append(value)
        elif bool(value) != is_and:
            return value
    combine = _semantic.logical_and if is_and else _semantic.logical_or
    return functools.reduce(combine, tensors) if tensors else value


def _not(value: Any) -> Any:
    return value == 0 if isinstance(value, tl.tensor) else not value


def _extreme(of_numbers: Callable[..., Any], name: str, *values: Any) -> Any:
    if any(isinstance(value, tl.tensor) for value in values):
        return functools.reduce(getattr(tl, name), values)
    return of_numbers(*values)


def scalar(number: float, dtype: Any) -> Any:
    return _semantic.scalar_constant(number, dtype)


def runtime_range(
    arg1: Any, arg2: Any = None, step: Any = None, *tuning: Any, **options: Any
) -> Iterator[Any]:
    """Its counter is a tensor, with the methods and the division of one. The names are `tl.range`'s."""
    bounds = [0, arg1] if arg2 is None else [arg1, arg2]
    bounds.append(1 if step is None else step)
    is_wide = any(_semantic.to_tensor(bound).dtype.primitive_bitwidth == 64 for bound in bounds)
    dtype, element = (tl.int64, np.int64) if is_wide else (tl.int32, np.int32)
    for count in range(*bounds):
        yield tl.tensor(interpreter.TensorHandle(np.array([count], element), dtype), dtype)


_BUILTINS = {
    "__assigned": _assigned,
    "__logical": _logical,
    "__not": _not,
    "range": runtime_range,
    "min": functools.partial(_extreme, builtins.min, "minimum"),
    "max": functools.partial(_extreme, builtins.max, "maximum"),
}
