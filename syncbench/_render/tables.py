"""Sites and timings as flat tables: pandas DataFrames, and CSV with the same columns."""

import csv
import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from syncbench._diff.diff import per_step
from syncbench._record import store
from syncbench._record.result import PHASES, Ratio, Result, Run, Site, Times
from syncbench._render import origin
from syncbench._render.subjects import saved_us
from syncbench._text.escape import csv_text

if TYPE_CHECKING:
    import pandas

Row = dict[str, str | float | bool | None]

_RUN_TYPES = dict.fromkeys(("name", "variant", "source"), "string")
_SITE_TYPES = {
    **_RUN_TYPES,
    **dict.fromkeys(("kind", "op", "file"), "string"),
    "line": "Int64",
    **dict.fromkeys(("function", "statement", "caller", "annotation", "allowed"), "string"),
    "in_backward": "boolean",
    "count": "Int64",
    "per_step": "float64",
    **dict.fromkeys(PHASES, "Int64"),
    **dict.fromkeys(("blocked_us", "estimated_saving_per_step_us"), "float64"),
    **dict.fromkeys(("moves_to", "doubt", "counts_are", "times_are"), "string"),
}
_TIMES = ("call_us", "step_us", "wall_us", "gpu_busy_us", "gpu_idle_us", "closing_sync_us")
_RATIO_TYPES = {"ratio": "float64", "ratio_low": "float64", "ratio_high": "float64", "verdict": "string"}
_TIMING_TYPES = {
    **_RUN_TYPES,
    **dict.fromkeys(("steps", "syncs"), "Int64"),
    **dict.fromkeys(("syncs_per_step", *_TIMES, "blocked_us", "estimated_saving_per_step_us"), "float64"),
    **{f"{what}_{name}": dtype for what in ("call", "step") for name, dtype in _RATIO_TYPES.items()},
    "partial": "boolean",
    **dict.fromkeys(("counts_are", "times_are"), "string"),
}

CSV_HEADERS = {"sites.csv": "name,variant,source,kind,op,", "timings.csv": "name,variant,source,steps,syncs,"}
"""How each file starts, whatever columns later releases add."""


@dataclass(frozen=True)
class Tables:
    """A result's figures. One that is not known is missing (NaN or NA), not zero."""

    sites: "pandas.DataFrame"
    """One row for each site of each run."""
    timings: "pandas.DataFrame"
    """One row for each run."""


def read_tables(path: str | os.PathLike[str]) -> Tables:
    import pandas

    path = Path(path)
    result = store.load(path / "result.json" if path.is_dir() else path)

    def frame(rows: Iterator[Row], types: dict[str, str]) -> pandas.DataFrame:
        return pandas.DataFrame(list(rows), columns=list(types)).astype(types)

    return Tables(frame(_site_rows(result), _SITE_TYPES), frame(_timing_rows(result), _TIMING_TYPES))


def csv_files(result: Result) -> dict[str, str]:
    return {
        "sites.csv": _csv(_site_rows(result), _SITE_TYPES),
        "timings.csv": _csv(_timing_rows(result), _TIMING_TYPES),
    }


def _csv(rows: Iterator[Row], types: dict[str, str]) -> str:
    def spelled(cell: str | float | None, dtype: str) -> object:
        if isinstance(cell, str):
            return csv_text(cell)
        return f"{cell:.12g}" if cell is not None and dtype == "float64" else cell

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(types)
    writer.writerows([spelled(row.get(name), dtype) for name, dtype in types.items()] for row in rows)
    return text.getvalue()


def _run_columns(run: Run) -> Row:
    return {
        "name": run.name,
        "variant": run.variant,
        "source": run.source,
        "counts_are": origin.of_counts([run]),
        "times_are": origin.of_times([run]),
    }


def _site_rows(result: Result) -> Iterator[Row]:
    return (_run_columns(run) | _site_columns(run, site) for run in result.runs for site in run.sites)


def _site_columns(run: Run, site: Site) -> Row:
    copied = (
        "kind",
        "op",
        "file",
        "line",
        "function",
        "annotation",
        "allowed",
        "in_backward",
        "count",
        "blocked_us",
    )
    return {
        **{name: getattr(site, name) for name in copied},
        **{phase: site.phases.get(phase, 0) for phase in PHASES if site.phases},
        "statement": site.statement or None,
        "caller": f"{site.caller.file}:{site.caller.line}" if site.caller else None,
        "per_step": per_step(run, [site]),
        "estimated_saving_per_step_us": saved_us(site.saving),
        "moves_to": site.saving.moves_to if site.saving else None,
        "doubt": site.saving.doubt if site.saving else None,
    }


def _timing_rows(result: Result) -> Iterator[Row]:
    for run in result.runs:
        times = run.times or Times()
        yield {
            **_run_columns(run),
            "steps": run.steps,
            "syncs": run.syncs,
            "syncs_per_step": per_step(run, run.sites),
            **{name: getattr(times, name) for name in _TIMES},
            "blocked_us": run.blocked_us,
            "estimated_saving_per_step_us": saved_us(run.saving),
            **_ratio_columns("call", times.call_ratio),
            **_ratio_columns("step", times.step_ratio),
            "partial": run.partial,
        }


def _ratio_columns(what: str, ratio: Ratio | None) -> Row:
    values = (ratio.median, ratio.low, ratio.high, ratio.verdict) if ratio else ()
    return {f"{what}_{name}": value for name, value in zip(_RATIO_TYPES, values, strict=False)}
