"""The baseline file: what each site may do. It holds nothing that an unrelated edit would change."""

import os
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from syncbench._diff.diff import Identity
from syncbench._errors import UsageError
from syncbench._files import replace_file
from syncbench._inputs import read_json, require

FORMAT = 1
PROGRAM = "program"
"""The name of a command's run. The command itself may hold paths and secrets, and may change."""

Step = Literal["marked", "update", "module", "single", "none"]
"""What a step is. A run with a single step, or with none, has no steady state."""
_Count = Annotated[int, msgspec.Meta(ge=0)]


class _Strict(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """People edit baselines, and a misspelt key must not pass for a default."""


class Budget(_Strict, kw_only=True):
    """What one site may do, summed over its lines, callers and ranks."""

    file: str
    function: str
    statement: str
    per_step: _Count = 0
    periodic: bool = False
    """It may sync more than `per_step` times in some steps."""
    once: _Count = 0
    """Its syncs outside the steady state, as far as those are gated."""

    @property
    def identity(self) -> Identity:
        return Identity(self.file, self.function, self.statement)


class RunBaseline(_Strict, kw_only=True):
    step: Step
    ranks: Annotated[int, msgspec.Meta(ge=1)] = 1
    sites: list[Budget]


class Ignore(_Strict, kw_only=True):
    path: str
    """A file, a folder or a glob, spelled as reports name files."""
    reason: str

    def covers(self, file: str) -> bool:
        pattern = self.path.replace("\\", "/").removeprefix("./").rstrip("/")
        return f"{file}/".startswith(f"{pattern}/") or fnmatchcase(file, pattern)


class Baseline(_Strict, kw_only=True):
    syncbench_baseline: int
    all_phases: bool = False
    """Set-up, the first step and teardown are gated too."""
    ignore: list[Ignore] = []
    libraries: dict[str, str] = {}
    runs: dict[str, RunBaseline]


_Header: Any = msgspec.defstruct("Baseline", [("syncbench_baseline", int)])
"""Only the format's number, which a newer file still has. Errors call it by the name "Baseline"."""


def empty() -> Baseline:
    return Baseline(syncbench_baseline=FORMAT, runs={})


def load(path: Path) -> Baseline:
    if not os.path.lexists(path):
        raise UsageError(f"{path}: there is no such baseline; write one with --update")
    require(path, "baseline")
    found = read_json(path, _Header).syncbench_baseline
    if found > FORMAT:
        raise UsageError(
            f"{path}: its format, {found}, is newer than this syncbench reads; upgrade syncbench"
        )
    baseline = read_json(path, Baseline)
    if fault := _fault(baseline):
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
        name: msgspec.structs.replace(run, sites=sorted(run.sites, key=lambda site: site.identity))
        for name, run in sorted(baseline.runs.items())
    }
    in_order = msgspec.structs.replace(
        baseline,
        ignore=sorted(baseline.ignore, key=lambda ignore: ignore.path),
        libraries=dict(sorted(baseline.libraries.items())),
        runs=runs,
    )
    replace_file(path, msgspec.json.format(msgspec.json.encode(in_order)) + b"\n")


def parse_ignore(text: str) -> Ignore:
    path, _, reason = (part.strip() for part in text.partition("="))
    if not (path and reason):
        example = '"transformers/trainer.py=fixed in the next release"'
        raise UsageError(f"--ignore {text}: give a path and a reason, as in {example}")
    return Ignore(path=path, reason=reason)


def _fault(baseline: Baseline) -> str | None:
    if baseline.syncbench_baseline < 1:
        return "its format number is below 1"
    for ignore in baseline.ignore:
        if not (ignore.path.strip() and ignore.reason.strip()):
            return f"ignoring {ignore.path!r} needs a path and a reason"
    for name, run in baseline.runs.items():
        for site, times in Counter(site.identity for site in run.sites).items():
            if times > 1:
                return f"{name} lists `{site.statement}` of {site.file} twice, as a bad merge would"
    return None
