"""Why a subscript waits, judged from what stands in its brackets. Wrapping subscripts would slow them."""

import ast
import inspect
from types import CodeType, FrameType

import torch

from syncbench._events import Kind
from syncbench._python import span_at, variables_of
from syncbench._source.syntax import subscript_at

_MAKE_MASKS = """
    bool eq ge gt le lt ne isclose isfinite isin isinf isnan any all
    logical_and logical_not logical_or logical_xor
""".split()  # noqa: SIM905
_UNKNOWN = object()


def kind_of_subscript(frame: FrameType, code: CodeType, offset: int, *, assigns: bool) -> Kind:
    subscript = subscript_at(code.co_filename, span_at(code, offset))
    if subscript is None:
        return "unknown"
    with torch._C.DisableTorchFunction():
        kinds = _kinds_of(subscript.slice, frame)
        if assigns and not kinds:  # the index is innocent, so it is the value that crosses
            tensor = _value_of(subscript.value, frame)
            if isinstance(tensor, torch.Tensor):
                return "upload" if tensor.is_cuda else "download"
    return _sole(kinds)


def kind_of_index(index: object) -> Kind:
    with torch._C.DisableTorchFunction():
        return _sole(_kinds_of_value(index))


def _sole(kinds: set[Kind]) -> Kind:
    return kinds.pop() if len(kinds) == 1 else "unknown"


def _kinds_of(index: ast.expr | None, frame: FrameType) -> set[Kind]:
    """The reasons that an index gives to wait."""
    match index:
        case None | ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
            return set()
        case (
            ast.Compare()
            | ast.UnaryOp(op=ast.Invert())
            | ast.BinOp(op=ast.BitAnd() | ast.BitOr() | ast.BitXor())
        ):
            return {"shape"}
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)) if name in _MAKE_MASKS:
            return {"shape"}
        case ast.List():
            return {"upload"}
        case ast.Tuple(elts=parts):
            return {kind for part in parts for kind in _kinds_of(part, frame)}
        case ast.Slice(lower, upper, step):
            return {kind for part in (lower, upper, step) for kind in _kinds_of(part, frame)}
    return _kinds_of_value(_value_of(index, frame))


def _kinds_of_value(index: object) -> set[Kind]:
    if isinstance(index, torch.Tensor):
        if index.dtype in (torch.bool, torch.uint8):
            return {"shape"} if index.is_cuda else set()
        if index.dim() == 0:
            return {"read"} if index.is_cuda else set()
        return set() if index.is_cuda else {"upload"}
    if type(index) is tuple:
        return {kind for part in index for kind in _kinds_of_value(part)}
    if type(index) is slice:
        return _kinds_of_value((index.start, index.stop, index.step))
    if index is None or index is ... or isinstance(index, int):
        return set()
    is_sequence = type(index) in (list, range) or type(index).__module__ == "numpy"
    return {"upload" if is_sequence else "unknown"}


def _value_of(expression: ast.expr, frame: FrameType) -> object:
    """The value of a plain name such as `self.mask`. None of the program's code is run for it."""
    match expression:
        case ast.Name(id=name):
            return variables_of(frame).get(name, frame.f_globals.get(name, _UNKNOWN))
        case ast.Attribute(value=owner, attr=attribute):
            value = _value_of(owner, frame)
            buffers = vars(value).get("_buffers", {}) if isinstance(value, torch.nn.Module) else {}
            return inspect.getattr_static(value, attribute, buffers.get(attribute, _UNKNOWN))
    return _UNKNOWN
