"""Why a subscript waits, judged from what stands in its brackets. Wrapping subscripts would slow them."""

import inspect
import sys
from types import CodeType, FrameType

import torch

from syncbench._cuda.operands import Operand, subscript_at
from syncbench._events import Kind

_MAKE_MASKS = """
    bool eq ge gt le lt ne isclose isfinite isin isinf isnan any all
    logical_and logical_not logical_or logical_xor
""".split()  # noqa: SIM905
_UNKNOWN = object()


def kind_of_subscript(frame: FrameType, code: CodeType, offset: int, *, assigns: bool) -> Kind:
    target, index = subscript_at(code, offset)
    with torch._C.DisableTorchFunction():
        kinds = _kinds_of(index, frame)
        if assigns and not kinds:  # the index is innocent, so it is the value that crosses
            tensor = _value_of(target, frame)
            if isinstance(tensor, torch.Tensor):
                return "upload" if tensor.is_cuda else "download"
    return _sole(kinds)


def kind_of_index(index: object) -> Kind:
    with torch._C.DisableTorchFunction():
        return _sole(_kinds_of_value(index))


def _sole(kinds: set[Kind]) -> Kind:
    return kinds.pop() if len(kinds) == 1 else "unknown"


def _kinds_of(index: Operand, frame: FrameType) -> set[Kind]:
    """The reasons that an index gives to wait."""
    match index.form:
        case "constant":
            return set()
        case "comparison":
            return {"shape"}
        case "call" if index.names and index.names[-1] in _MAKE_MASKS:
            return {"shape"}
        case "list":
            return {"upload"}
        case "tuple":
            return {kind for part in index.parts for kind in _kinds_of(part, frame)}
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


def _value_of(operand: Operand, frame: FrameType) -> object:
    """Of a plain name such as `self.mask`. None of the program's code is run for it."""
    if operand.form != "name":
        return _UNKNOWN
    name, *attributes = operand.names
    variables = frame.f_locals
    value = variables[name] if name in variables else frame.f_globals.get(name, _UNKNOWN)
    if sys.version_info < (3, 13) and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        # That was a snapshot, which would keep tensors alive after the program has dropped them.
        for local in frame.f_code.co_varnames:
            variables.pop(local, None)
    for attribute in attributes:
        buffers = vars(value).get("_buffers", {}) if isinstance(value, torch.nn.Module) else {}
        value = inspect.getattr_static(value, attribute, buffers.get(attribute, _UNKNOWN))
    return value
