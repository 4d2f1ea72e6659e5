"""Saving a result as `result.json`, and loading one that may come from anywhere."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from syncbench._errors import UsageError
from syncbench._files import replace_file
from syncbench._inputs import read_json, require
from syncbench._record.result import FORMAT, PHASES, Panel, Result, Run, Saving, Series, Span, Table

_WIDTH = 120
_LARGEST_FIGURE = 2**63
_OPTIONAL_IN_A_LOCATION = ("statement", "repository_path", "excerpt")


def save(result: Result, path: Path) -> None:
    replace_file(path, _laid_out(_without_blanks(msgspec.to_builtins(result, str_keys=True))) + "\n")


def load(path: Path, *, max_bytes: int | None = None) -> Result:
    require(path, "result", max_bytes=max_bytes)
    result = read_json(path, Result, max_bytes=max_bytes, newest_format=FORMAT)
    if not result.runs:
        raise UsageError(f"{path}: it is not a valid result: it holds no runs")
    if fault := next(_faults(result, "$", may_be_negative=False), None):
        raise UsageError(f"{path}: it is not a valid result: {fault}")
    for run in result.runs:
        _derive_per_step(run)
        _restore_order(run)
    return result


def _derive_per_step(run: Run) -> None:
    """A minimal result gives only totals. Its phases stay unknown, as does an uneven count's typical step."""
    for site in run.sites:
        if not site.phases and not site.per_step and run.steps and site.count % run.steps == 0:
            site.per_step = site.count // run.steps


def _restore_order(run: Run) -> None:
    """A tool that rewrites JSON may reorder its keys, and that must not change a report."""
    run.environment.libraries = dict(sorted(run.environment.libraries.items()))
    for site in run.sites:
        site.phases = {phase: site.phases[phase] for phase in PHASES if phase in site.phases}
        site.ranks, site.by_step = dict(sorted(site.ranks.items())), dict(sorted(site.by_step.items()))


def _faults(value: object, where: str, may_be_negative: bool) -> Iterator[str]:
    """Values of the right type that still make no sense."""
    if isinstance(value, int | float):
        if not abs(value) < _LARGEST_FIGURE:
            yield f"`{where}` is out of range"
        elif value < 0 and not may_be_negative:
            yield f"`{where}` is negative"
    elif isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        for index, item in enumerate(items):
            yield from _faults(item, f"{where}[{index}]", may_be_negative)
    elif isinstance(value, msgspec.Struct):
        if _is_misshapen(value):
            yield f"the parts of `{where}` do not fit together"
        signed = isinstance(value, Saving | Span | Panel | Series | Table)
        for name in value.__struct_fields__:
            yield from _faults(getattr(value, name), f"{where}.{name}", signed)


def _is_misshapen(record: msgspec.Struct) -> bool:
    if isinstance(record, Panel):
        edges = 1 if record.style == "histogram" else 0
        return any(len(series.x) != len(series.y) + edges for series in record.series)
    if isinstance(record, Table):
        return any(len(row) != len(record.columns) for row in record.rows)
    return False


def _without_blanks(value: Any) -> Any:
    """msgspec omits the defaults of its own structs, but not those of a dataclass such as Location."""
    if isinstance(value, dict):
        return {
            key: _without_blanks(item)
            for key, item in value.items()
            if not (key in _OPTIONAL_IN_A_LOCATION and item in ("", None))
        }
    if isinstance(value, list | tuple):
        return [_without_blanks(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None  # JSON has no NaN
    return value


def _laid_out(value: Any, indent: str = "") -> str:
    """JSON with one field to a line, except that what is short, or only numbers, stays on one."""
    line = json.dumps(value, ensure_ascii=False)
    if len(indent) + len(line) <= _WIDTH or not isinstance(value, dict | list):
        return line
    deeper = indent + "  "
    if isinstance(value, dict):
        fields = (f"{deeper}{_laid_out(key)}: {_laid_out(item, deeper)}" for key, item in value.items())
        return "{\n" + ",\n".join(fields) + f"\n{indent}}}"
    if all(isinstance(item, int | float) for item in value):
        return line
    return "[\n" + ",\n".join(deeper + _laid_out(item, deeper) for item in value) + f"\n{indent}]"
