"""Reading and writing the baseline's file."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from syncbench._errors import UsageError
from syncbench._files import replace_file
from syncbench._gate import migration
from syncbench._gate.baseline import FORMAT, Baseline, empty
from syncbench._inputs import read_json, require
from syncbench._record.result import LoopRate

_Header: Any = msgspec.defstruct("Baseline", [("syncbench_baseline", int)])
"""Only the format's number, which a newer file still has. Errors call it by the name "Baseline"."""


def load(path: Path) -> Baseline:
    if not os.path.lexists(path):
        raise UsageError(f"{path}: there is no such baseline; write one with --update")
    require(path, "baseline")
    found = read_json(path, _Header).syncbench_baseline
    if found > FORMAT:
        raise UsageError(
            f"{path}: its format, {found}, is newer than this syncbench reads; upgrade syncbench"
        )
    if found < FORMAT:
        baseline = migration.migrated(read_json(path, migration.Baseline))
        fault = _fault(baseline) if found > 0 else "its format number is below 1"
    else:
        baseline = read_json(path, Baseline)
        fault = _fault(baseline) or next(_faults_of_rates(read_json(path, dict)), None)
    if fault:
        raise UsageError(f"{path}: it is not a valid baseline: {fault}")
    return baseline


def load_for_update(path: Path) -> Baseline:
    """An unreadable file is refused, since it may be someone else's or hold reasons that would be lost."""
    if not os.path.exists(path) or (path.is_file() and not path.stat().st_size):
        return empty()
    try:
        return load(path)
    except UsageError as error:
        raise UsageError(
            f"{error} (--update leaves it alone: mend it, or delete it to start afresh)"
        ) from None


def save(baseline: Baseline, path: Path) -> None:
    runs = {
        name: msgspec.structs.replace(run, sites=sorted(run.sites, key=lambda site: site.key))
        for name, run in sorted(baseline.runs.items())
    }
    in_order = msgspec.structs.replace(
        baseline,
        ignore=sorted(baseline.ignore, key=lambda ignore: ignore.path),
        libraries=dict(sorted(baseline.libraries.items())),
        runs=runs,
    )
    replace_file(path, msgspec.json.format(msgspec.json.encode(in_order)) + b"\n")


def _fault(baseline: Baseline) -> str | None:
    for ignore in baseline.ignore:
        if not (ignore.path.strip() and ignore.reason.strip()):
            return f"ignoring {ignore.path!r} needs a path and a reason"
    for name, run in baseline.runs.items():
        for sites in (run.sites, *(loop.sites for loop in run.loops)):
            for (site, _), times in Counter(site.key for site in sites).items():
                if times > 1:
                    return f"{name} lists `{site.statement}` of {site.file} twice, as a bad merge would"
        for number, loop in enumerate(run.loops):
            if not loop.passes and run.format > 1:
                return f"{name} gives `{loop.statement}` no passes"
            if loop.inside is not None and loop.inside >= number:
                return f"{name} puts `{loop.statement}` inside a loop that is not listed before it"
    return None


def _faults_of_rates(value: object, name: str = "") -> Iterator[str]:
    """A result may hold rates with fields that we do not know. Here, that is a slip of someone's edit."""
    if isinstance(value, list):
        for item in value:
            yield from _faults_of_rates(item)
    elif isinstance(value, dict):
        is_rate = name in ("rate", "rest", "starts", "handovers") and "count" in value
        for key, item in value.items():
            if is_rate and key not in LoopRate.__struct_fields__:
                yield f"a rate has the unknown field `{key}`"
            elif is_rate and isinstance(item, int) and not 0 <= item < 2**62:
                yield f"a rate's `{key}` is out of range"
            yield from _faults_of_rates(item, key)
