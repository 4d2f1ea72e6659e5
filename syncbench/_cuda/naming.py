"""The kind and operator of a sync, where the call that torch warned from leaves no doubt."""

import os
from types import FrameType, ModuleType

import torch

from syncbench._cuda import compiled, wrapped_calls
from syncbench._cuda.bytecode import action_at
from syncbench._cuda.subscripts import kind_of_subscript
from syncbench._cuda.wrapped_calls import Name
from syncbench._hooks.faults import guarded
from syncbench._record.operators import kind_of

UNKNOWN: Name = ("unknown", None)
STREAM_FENCE: Name = ("explicit", "Stream.synchronize")

# These wait for more than one reason: `x.new_tensor` may read its elements or upload them.
_METHODS = ("new_tensor", "index_put", "index_put_")
_CONVERSIONS = ("bool", "int", "float", "complex", "range")
_SUBSCRIPTS = {
    "BINARY_SUBSCR": "__getitem__",
    "BINARY_SLICE": "__getitem__",
    "STORE_SUBSCR": "__setitem__",
    "STORE_SLICE": "__setitem__",
}
_TRUTH_TESTS = ("POP_JUMP", "JUMP_IF", "TO_BOOL", "UNARY_NOT")
_WRAPPERS = (os.path.dirname(__file__) + os.sep, os.path.join(os.path.dirname(torch.__file__), "_ops.py"))
_PRINTING = os.path.join(os.path.dirname(torch.__file__), "_tensor_str.py")


@guarded
def name_of_sync(frame: FrameType) -> Name:
    """`frame` is the innermost Python frame, in the middle of the call that waited."""
    code = frame.f_code
    if code.co_filename.startswith(_WRAPPERS):
        return wrapped_calls.name()
    if code.co_filename == _PRINTING:
        return "read", "repr"
    instruction = compiled.instruction_as_written(code, frame.f_lasti)
    action = action_at(*instruction)
    if action.instruction.startswith(_TRUTH_TESTS):
        return "read", "item"
    if op := _SUBSCRIPTS.get(action.instruction):
        return kind_of_subscript(frame, *instruction, assigns=op == "__setitem__"), op
    if not action.callee:
        return UNKNOWN
    root, name = action.callee[0], action.callee[-1]
    if action.starts_at_global and len(action.callee) == 1 and root not in frame.f_globals:
        return ("read", "item") if name in _CONVERSIONS else UNKNOWN
    if name == "synchronize":  # the device's and events' own are reported by their patches
        return STREAM_FENCE
    kind = kind_of([name])
    is_torchs = action.starts_at_global and _is_torch_module(frame.f_globals.get(root))
    return kind, name if is_torchs or kind != "unknown" or name in _METHODS else None


def _is_torch_module(value: object) -> bool:
    return isinstance(value, ModuleType) and value.__name__.partition(".")[0] == "torch"
