"""What a frame is doing, read from its bytecode, so that it holds without the source too."""

import dis
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FrameType

CALLS = ("PRECALL", "CALL", "CALL_KW", "CALL_FUNCTION_EX")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_CALL_SET_UP = ("KW_NAMES", "LOAD_CONST", "PUSH_NULL", "EXTENDED_ARG")
_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME")
_OPERATIONS = (*CALLS, "BINARY_OP", "COMPARE_OP", "STORE_SUBSCR", "UNARY_NEGATIVE", "UNARY_INVERT")

Point = tuple[int, int]


@dataclass(frozen=True, slots=True)
class _Instruction:
    name: str
    argument: object
    offset: int
    start: Point
    end: Point

    def contains(self, other: "_Instruction") -> bool:
        """Whether the other's source text is part of this one's."""
        return self.start <= other.start and other.end <= self.end


@dataclass(frozen=True, slots=True)
class Action:
    """An instruction, and for a call the names in `a.b.c(...)`, as far as they are plain names."""

    instruction: str
    callee: tuple[str, ...] = ()
    starts_at_global: bool = False


@functools.lru_cache(maxsize=4096)
def action_at(code: CodeType, offset: int) -> Action:
    current = _at(code, offset)
    if current.name == "COMPARE_OP" and str(current.argument).startswith("bool("):
        return Action("TO_BOOL")  # from Python 3.13 on, `if a > b` compares and tests in one instruction
    if current.name not in CALLS:
        return Action("BINARY_SUBSCR" if current.argument == "[]" else current.name)
    # The parts of the callee start where the call does, and end earlier.
    names: list[str] = []
    for part in reversed(_instructions(code)):
        if part.offset < current.offset and part.start == current.start and part.end < current.end:
            if part.name in _ATTRIBUTES or part.name in _GLOBALS:
                names.insert(0, str(part.argument))
            if part.name not in (*_ATTRIBUTES, *_CALL_SET_UP):
                return Action("CALL", tuple(names), part.name in _GLOBALS)
    return Action("CALL", tuple(names))


Position = tuple[tuple[int, CodeType, int], ...]
"""Identity, code and offset of each frame, outermost first."""


def position_of(frame: FrameType | None, ignoring: tuple[str, ...]) -> Position:
    """Where the program is, leaving out the frames of files whose paths start with `ignoring`."""
    frames = []
    while frame is not None:
        if not frame.f_code.co_filename.startswith(ignoring):
            frames.append((id(frame), frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return tuple(reversed(frames))


def follows_at_once(first: Position, second: Position) -> bool:
    """Whether the way from one position to the other holds no call or operator, and so launches nothing."""
    depth = next((i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), None)
    if depth is None or first[depth][:2] != second[depth][:2] or first[depth][2] > second[depth][2]:
        return False
    _, code, start = first[depth]
    stretches = [
        _between(code, start, second[depth][2]),
        *(_between(code, offset, None) for _, code, offset in first[depth + 1 :]),
        *(_between(code, None, offset) for _, code, offset in second[depth + 1 :]),
    ]
    return not any(step.name in _OPERATIONS for stretch in stretches for step in stretch)


def _between(code: CodeType, start: int | None, stop: int | None) -> Iterator[_Instruction]:
    """What runs after `start` and before `stop` or the return, apart from those two expressions."""
    first = None if start is None else _at(code, start)
    last = None if stop is None else _at(code, stop)
    for previous, step in itertools.pairwise(_instructions(code)):
        if (first and step.offset <= first.offset) or _leaves_with_block(previous, step):
            continue
        if step is last or (last is None and step.name.startswith("RETURN")):
            return
        # An instruction that spans the first one belongs to the `with` or `for` around it.
        if not (first and step.contains(first)) and not (last and last.contains(step)):
            yield step


def _leaves_with_block(previous: _Instruction, step: _Instruction) -> bool:
    """The call of `__exit__`, whose last argument has no text of its own."""
    return (previous.name, step.name) == ("LOAD_CONST", "CALL") and previous.contains(step)


def _at(code: CodeType, offset: int) -> _Instruction:
    return next(step for step in reversed(_instructions(code)) if step.offset <= offset)


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType) -> tuple[_Instruction, ...]:
    def simplified(step: dis.Instruction) -> _Instruction:
        line, end_line, column, end_column = (number or 0 for number in step.positions or (0,) * 4)
        argument = step.argrepr if step.opname in ("BINARY_OP", "COMPARE_OP") else step.argval
        return _Instruction(step.opname, argument, step.offset, (line, column), (end_line, end_column))

    return tuple(map(simplified, dis.get_instructions(code)))
