"""A case's own plots and tables: from the plain dicts that it returns to records."""

import math
from collections.abc import Callable
from typing import Any

import msgspec

from syncbench._capture.api import watch
from syncbench._record.result import Case, Figure, Panel, Series, Table
from syncbench._runner.definition import DEVICE, Definition
from syncbench._secrets import redact_text


def add_exhibit(case: Case, definition: Definition, name: str) -> None:
    returned = definition.exhibits[name](DEVICE, _count_syncs)
    fields = _redacted(msgspec.to_builtins(returned, enc_hook=_as_list))
    if not (isinstance(fields, dict) and fields.keys() & {"panels", "rows"}):
        raise ValueError('it must return a dict with "panels", for a plot, or with "rows", for a table')
    if "panels" in fields:
        case.figures.append(_figure(msgspec.convert({**fields, "name": name}, Figure)))
    else:
        case.tables.append(_table(msgspec.convert(fields, Table)))


def _count_syncs(call: Callable[[], object]) -> int:
    with watch() as recording:
        call()
    return len(recording.syncs)


def _as_list(value: Any) -> object:
    """Tensors, arrays and ranges."""
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {_redacted(key): _redacted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redacted(item) for item in value]
    return redact_text(value) if isinstance(value, str) else value


def _figure(figure: Figure) -> Figure:
    for panel in figure.panels:
        for series in panel.series:
            _keep_finite(series, panel)
        panel.x_marks = {label: x for label, x in panel.x_marks.items() if math.isfinite(x)}
    return figure


def _keep_finite(series: Series, panel: Panel) -> None:
    """JSON has no NaN and no infinity, and a plot could not show them."""
    is_histogram = panel.style == "histogram"
    if len(series.x) != len(series.y) + is_histogram:
        need = "one more x than y, since x holds the bin edges" if is_histogram else "as many x as y"
        raise ValueError(f"the series {series.label!r} needs {need}")
    if not is_histogram:
        points = [point for point in zip(series.x, series.y, strict=True) if all(map(math.isfinite, point))]
        series.x, series.y = [x for x, _ in points], [y for _, y in points]
    elif not all(map(math.isfinite, series.x + series.y)):
        raise ValueError(f"the histogram {series.label!r} holds a value that is not finite")


def _table(table: Table) -> Table:
    if any(len(row) != len(table.columns) for row in table.rows):
        raise ValueError(f"each row needs {len(table.columns)} cells, one for each column")
    table.rows = [
        [str(cell) if isinstance(cell, float) and not math.isfinite(cell) else cell for cell in row]
        for row in table.rows
    ]
    return table
