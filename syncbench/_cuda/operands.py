"""What a subscript works on, read from the bytecode that leads up to it."""

import dis
import functools
from dataclasses import dataclass
from types import CodeType
from typing import Literal

from syncbench._cuda.bytecode import CALLS, action_at

_NAMES = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME", "STORE_FAST_LOAD_FAST")
_LOGIC = ("&", "|", "^")


@dataclass(frozen=True, slots=True)
class Operand:
    form: Literal["name", "constant", "comparison", "call", "list", "tuple", "other"]
    """A slice counts as the tuple of its bounds, and `~`, `&`, `|` and `^` as comparisons."""
    names: tuple[str, ...] = ()
    """`a.b.c`, of a name or of what is called."""
    parts: tuple["Operand", ...] = ()


_OTHER = Operand("other")


@functools.lru_cache(maxsize=4096)
def subscript_at(code: CodeType, offset: int) -> tuple[Operand, Operand]:
    """The target and the index of the subscript at that offset."""
    *earlier, subscript = (each for each in dis.get_instructions(code) if each.offset <= offset)
    stack: list[Operand] = []
    for instruction in earlier:
        if instruction.is_jump_target:  # there is no telling which way led here
            stack.clear()
        _follow(code, instruction, stack)
    if subscript.is_jump_target:
        stack.clear()
    if subscript.opname.endswith("_SLICE"):
        stack.append(Operand("tuple", parts=_pop(stack, 2)))
    target, index = _pop(stack, 2)
    return target, index


def _follow(code: CodeType, instruction: dis.Instruction, stack: list[Operand]) -> None:
    name, argument = instruction.opname, instruction.argval
    growth = dis.stack_effect(instruction.opcode, instruction.arg)
    if name in ("EXTENDED_ARG", "NOP"):
        return
    if name.startswith(_NAMES):
        # One instruction may load two names, or a name and a placeholder for a call.
        loaded = [
            Operand("name", (each,)) for each in ([argument] if isinstance(argument, str) else argument)
        ]
        stack += loaded[-1:] if name.startswith("STORE") else [_OTHER] * (growth - len(loaded)) + loaded
    elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
        stack.append(Operand("constant"))
    else:
        # Whatever an instruction takes, within an expression it leaves its result on top.
        taken = _pop(stack, max(1 - growth, 0))
        stack += [_OTHER] * max(growth - 1, 0) + [_result(code, instruction, taken)]


def _result(code: CodeType, instruction: dis.Instruction, taken: tuple[Operand, ...]) -> Operand:
    name = instruction.opname
    if name == "LOAD_ATTR" and taken and taken[0].form == "name":
        return Operand("name", (*taken[0].names, instruction.argval))
    if name in ("COMPARE_OP", "UNARY_INVERT") or (name == "BINARY_OP" and instruction.argrepr in _LOGIC):
        return Operand("comparison")
    if name in ("BUILD_TUPLE", "BUILD_SLICE"):
        return Operand("tuple", parts=taken)
    if name in ("BUILD_LIST", "LIST_EXTEND"):
        return Operand("list")
    return Operand("call", action_at(code, instruction.offset).callee) if name in CALLS else _OTHER


def _pop(stack: list[Operand], count: int) -> tuple[Operand, ...]:
    return tuple(reversed([stack.pop() if stack else _OTHER for _ in range(count)]))
