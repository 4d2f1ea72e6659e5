"""Whether a change left a program's results alone."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from syncbench._record.result import Check
from syncbench._secrets import redact_text
from syncbench._text.units import clipped, counted

PARAMETERS = "parameters"
_WHAT_PARAMETERS_ARE = "the parameters that the optimizers held at the end"
_FLOAT32_ROUNDING = 1.3e-6
"""torch.testing's relative tolerance. A sum that moves from Python to the device is rounded this way."""
_ABSENT = "nothing"
_WORD = re.compile(rb"[\w.+-]+")
_NUMBER = re.compile(rb"[-+]?(?:[\d.]{1,30}(?:e[-+]?\d{1,4})?|nan|inf|infinity)", re.IGNORECASE)

_Path = tuple[str | int, ...]


@dataclass(frozen=True)
class _Difference:
    field: object
    """Values that share a field, such as the items of a list, are deterministic together or not at all."""
    text: str


def parameters_check(before: str | None, after: str | None, again: str | None = None) -> Check:
    """From digests. `again` is from a second run of "before", if there was one."""
    if before is None or after is None:
        sides = "neither side" if before == after else "only one side"
        detail = f"{sides} had optimizers whose parameters could be read"
        return Check(name=PARAMETERS, passed=True, outcome="not checked", detail=detail)
    if before == after:
        detail = f"{_WHAT_PARAMETERS_ARE} are equal, bit for bit"
        return Check(name=PARAMETERS, passed=True, outcome="same", detail=detail)
    is_repeatable = None if again is None else again == before
    return _differing(PARAMETERS, f"{_WHAT_PARAMETERS_ARE} differ", is_repeatable)


def saved_parameters_check(before: str | None, after: str | None) -> Check:
    """Saved runs cannot be repeated, so a difference fails nothing: any two unseeded runs would show one."""
    check = parameters_check(before, after)
    if check.passed:
        return check
    detail = f"{_WHAT_PARAMETERS_ARE} differ; compare two revisions to tell a change from an unseeded program"
    return Check(name=PARAMETERS, passed=True, outcome="differ", detail=detail)


def file_check(name: str, before: bytes | None, after: bytes | None, again: bytes | None = None) -> Check:
    """From the contents of a file that the program writes. None where it wrote none."""
    if not before and not after:
        detail = "neither side wrote this file" if before is after is None else "it is empty"
        return Check(name=name, passed=False, outcome="not checked", detail=detail)
    if before is None or after is None:
        writer = "after" if before is None else "before"
        return Check(name=name, passed=False, outcome="changed", detail=f"only {writer} wrote this file")
    differences = list(_differences(before, after))
    if not differences:
        return Check(name=name, passed=True, outcome="same", detail=_agreement(before, after))
    is_repeatable = None
    if again is not None:
        # A time stamp in the file must not excuse a loss that changed.
        unsteady = {difference.field for difference in _differences(before, again)}
        steady = [difference for difference in differences if difference.field not in unsteady]
        differences, is_repeatable = steady or differences, bool(steady)
    more = f", and {len(differences) - 1} more" if len(differences) > 1 else ""
    return _differing(name, differences[0].text + more, is_repeatable)


def _differing(name: str, detail: str, is_repeatable: bool | None) -> Check:
    if is_repeatable is False:
        detail += "; two runs of before differ as well, so seed the program to compare this"
        return Check(name=name, passed=True, outcome="not deterministic", detail=detail)
    rerun = "two runs of before agree" if is_repeatable else "no second run tells whether it is deterministic"
    return Check(name=name, passed=False, outcome="changed", detail=f"{detail}; {rerun}")


def _agreement(before: bytes, after: bytes) -> str:
    old, new = _values(before), _values(after)
    if old is None or new is None:
        return f"the text is equal ({counted(len(before.splitlines()), 'line')})"
    is_exact = all(repr(old[path]) == repr(new[path]) for path in old)
    how = "equal" if is_exact else "equal up to float32 rounding"
    return f"the JSON is {how} ({counted(len(old), 'value')})"


def _differences(before: bytes, after: bytes) -> Iterator[_Difference]:
    old, new = _values(before), _values(after)
    if old is None or new is None:
        yield from _text_differences(before, after)
        return
    for path in old | new:
        if not (path in old and path in new and _are_equal(old[path], new[path])):
            was, now = (_shown(side[path]) if path in side else _ABSENT for side in (old, new))
            place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
            field = tuple(part for part in path if isinstance(part, str))
            place = clipped(redact_text(place.removeprefix(".")), 80) or "it"
            yield _Difference(
                field, f"{place} differs" if was == now else f"{place} went from {was} to {now}"
            )


def _text_differences(before: bytes, after: bytes) -> Iterator[_Difference]:
    for number, (old, new) in enumerate(zip_longest(before.splitlines(), after.splitlines()), start=1):
        if old != new:
            words = zip_longest(*(_WORD.findall(line or b"") for line in (old, new)), fillvalue=b"")
            was, now = next((pair for pair in words if pair[0] != pair[1]), (b"", b""))
            is_number = _NUMBER.fullmatch(was) and _NUMBER.fullmatch(now)
            how = f"went from {was.decode()} to {now.decode()}" if is_number else "differs"
            yield _Difference(None, f"line {number} {how}")


def _values(content: bytes) -> dict[_Path, Any] | None:
    """Every value of a JSON file by its path, or None for any other file."""
    try:
        return dict(_leaves(json.loads(content), ()))  # unlike msgspec, this reads NaN and Infinity
    except (ValueError, RecursionError):
        return None


def _leaves(value: Any, path: _Path) -> Iterator[tuple[_Path, Any]]:
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    else:
        yield path, value


def _are_equal(one: Any, other: Any) -> bool:
    if type(one) is type(other) is float:
        return math.isclose(one, other, rel_tol=_FLOAT32_ROUNDING) or (math.isnan(one) and math.isnan(other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _shown(value: object) -> str:
    """Reports are published, and a program's output may hold a token. So only numbers are quoted."""
    return "some text" if isinstance(value, str) else clipped(json.dumps(value), 40)
