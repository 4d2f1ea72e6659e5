"""The kind and operator of a sync, where the call that torch warned from leaves no doubt."""

import os
from types import FrameType, ModuleType
from typing import Any

import torch

from syncbench._cuda import bare_calls, copies
from syncbench._cuda.bytecode import action_at
from syncbench._events import Kind

Name = tuple[Kind, str | None]
UNKNOWN: Name = ("unknown", None)
STREAM_FENCE: Name = ("explicit", "Stream.synchronize")

# Only functions that wait for one reason. `torch.tensor` may read its elements or upload them.
_FUNCTIONS: dict[Kind, str] = {
    "read": "item equal allclose is_nonzero",
    "shape": "nonzero argwhere masked_select bincount repeat_interleave one_hot"
    " _unique2 unique_dim unique_consecutive",
    "error_check": "inv inverse cholesky solve eigh eigvalsh tensorinv tensorsolve",
    "upload": "cuda",
    "download": "cpu numpy tolist",
    "unknown": "new_tensor masked_fill masked_fill_ index_put index_put_",
}
_KINDS = {name: kind for kind, names in _FUNCTIONS.items() for name in names.split()}
_CONVERSIONS = ("bool", "int", "float", "complex", "range")
_SUBSCRIPTS = {
    "BINARY_SUBSCR": "__getitem__",
    "BINARY_SLICE": "__getitem__",
    "STORE_SUBSCR": "__setitem__",
    "STORE_SLICE": "__setitem__",
}
_TRUTH_TESTS = ("POP_JUMP", "JUMP_IF", "TO_BOOL", "UNARY_NOT")
_PRINTING = os.path.join(os.path.dirname(torch.__file__), "_tensor_str.py")


def name_of_sync(frame: FrameType) -> Name:
    """`frame` is the innermost Python frame, in the middle of the call that waited."""
    code = frame.f_code
    if code.co_filename == copies.__file__:
        return _name_of_copy(code.co_name, frame.f_locals)
    if code.co_filename == bare_calls.__file__:
        op = bare_calls.operator_called_in(frame.f_locals)
        return _KINDS.get(op or "", "unknown"), op
    if code.co_filename == _PRINTING:
        return "read", "repr"
    action = action_at(code, frame.f_lasti)
    if action.instruction.startswith(_TRUTH_TESTS):
        return "read", "item"
    if not action.callee:
        return "unknown", _SUBSCRIPTS.get(action.instruction)
    root, name = action.callee[0], action.callee[-1]
    if action.starts_at_global and len(action.callee) == 1 and root not in frame.f_globals:
        return ("read", "item") if name in _CONVERSIONS else UNKNOWN
    if name == "synchronize":  # the device's and events' own are reported by their patches
        return STREAM_FENCE
    if name in _KINDS:
        return _KINDS[name], name
    is_torchs = action.starts_at_global and _is_torch_module(frame.f_globals.get(root))
    return "unknown", name if is_torchs else None


def _is_torch_module(value: object) -> bool:
    return isinstance(value, ModuleType) and value.__name__.partition(".")[0] == "torch"


def _name_of_copy(function: str, variables: dict[str, Any]) -> Name:
    if function == "copy_storage":
        return "upload" if variables["storage"].is_cuda else "download", "copy_"
    with torch._C.DisableTorchFunction():
        if function == "to":
            return "download" if variables["tensor"].is_cuda else "upload", "to"
        if function == "copy_":
            return "upload" if variables["tensor"].is_cuda else "download", "copy_"
    return "unknown", function
