"""The baseline file: what each site may do. It holds no line numbers and no times."""

import os
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from syncbench._diff.diff import Identity
from syncbench._errors import UsageError
from syncbench._events import Kind
from syncbench._files import replace_file
from syncbench._inputs import read_json, require
from syncbench._record.result import LoopRole

FORMAT = 2
PROGRAM = "program"
"""The name of a command's run. The command itself may hold paths and secrets, and may change."""

StepKind = Literal["marked", "update", "module", "single", "none"]
"""What a step is. A run with a single step, or with none, has no steady state."""
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
_Positive = Annotated[int, msgspec.Meta(ge=1, lt=2**62)]


class _Strict(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """People edit baselines, and a misspelt key must not pass for a default."""


class Statement(_Strict, kw_only=True):
    """A site, summed over its lines, callers and ranks."""

    file: str
    function: str
    statement: str
    kinds: list[Kind] = []
    """What it waits for. Format 1 does not say."""
    stall: bool = False

    @property
    def identity(self) -> Identity:
        return Identity(self.file, self.function, self.statement)

    @property
    def key(self) -> tuple[Identity, bool]:
        return self.identity, self.stall


class Budget(Statement, kw_only=True):
    """What a site may do outside the loops, or anywhere in a run of format 1."""

    per_step: _Count = 0
    periodic: bool = False
    """It may sync more than `per_step` times in some steps."""
    once: _Count = 0
    """Its syncs outside the steady state, as far as those are gated."""


class Rate(_Strict, kw_only=True):
    """How often something happened in the gated passes of a loop. The fields are those of a `LoopRate`."""

    per_pass: _Count = 0
    extra: _Count = 0
    most_extra: _Count = 0
    fewer: _Count = 0
    """By how much some passes fell short of `per_pass`, in all."""
    first: _Count = 0
    earliest: _Count = 0
    last: _Count = 0
    first_extra: _Count = 0
    """Only where it differs from `first`."""

    def total(self, loop: "LoopBudget") -> int:
        return self.per_pass * loop.gated_passes + self.extra - self.fewer


class SiteRate(Statement, kw_only=True):
    rate: Rate


class LoopBudget(_Strict, kw_only=True):
    """How long a loop ran, and what each site did in it. The fields are those of a `SourceLoop`."""

    file: str
    function: str
    statement: str
    role: LoopRole
    passes: _Positive
    visits: _Positive = 1
    longest: _Count = 0
    """0 if all visits were equally long."""
    gates_first_pass: bool = False
    depends_on_timing: bool = False
    inside: _Count | None = None
    """The loop around it, by its place in the run's list, from 0."""
    starts: Rate | None = None
    bound: bool = False
    handovers: Rate | None = None
    sites: list[SiteRate] = []

    @property
    def gated_passes(self) -> int:
        return self.passes if self.gates_first_pass else self.passes - 1

    @property
    def longest_visit(self) -> float:
        return self.longest or self.passes / self.visits


class RunBaseline(_Strict, kw_only=True):
    step: StepKind
    ranks: _Positive = 1
    parameters: _Count = 0
    loops: list[LoopBudget] | None = None
    """In source order. None in a run of format 1, which a file of format 2 keeps until that case runs."""
    sites: list[Budget]

    @property
    def gated_sites(self) -> int:
        gated = [site for site in self.sites if site.per_step or site.periodic or site.once]
        in_loops = {site.key for loop in self.loops or [] for site in loop.sites}
        return len(in_loops | {site.key for site in gated})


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

    def ignoring(self, file: str) -> Ignore | None:
        return next((ignore for ignore in self.ignore if ignore.covers(file)), None)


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
        loops = run.loops or []
        lists: list[Sequence[Statement]] = [run.sites, *(loop.sites for loop in loops)]
        for sites in lists:
            for (site, _), times in Counter(site.key for site in sites).items():
                if times > 1:
                    return f"{name} lists `{site.statement}` of {site.file} twice, as a bad merge would"
        for number, loop in enumerate(loops):
            if loop.inside is not None and loop.inside >= number:
                return f"{name} puts `{loop.statement}` inside a loop that is not listed before it"
    return None
