"""Comparing two git revisions, each running the same command in a copy of its own."""

import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from syncbench._compare.git import WORKING_TREE, Repository, Revision
from syncbench._compare.local_files import LocalFiles
from syncbench._compare.same_files import read_output, require_file_or_nothing, vacated
from syncbench._compare.same_results import file_check, parameters_check
from syncbench._compare.sandbox import Sandbox
from syncbench._compare.scratch import scratch_folder
from syncbench._errors import UsageError
from syncbench._events import Source
from syncbench._options import RunOptions
from syncbench._profile.program import for_another_machine, profile, program_name, require_command
from syncbench._record.result import FORMAT, Check, Result, Run
from syncbench._secrets import redact_command, redact_source
from syncbench._text.escape import terminal_line
from syncbench._text.units import counted, listed

_COMPILED_SOURCES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hip", ".hpp", ".pyx", ".rs")


@dataclass(frozen=True, kw_only=True)
class Job:
    """What each side runs."""

    command: Sequence[str]
    options: RunOptions
    same: Sequence[Path] = ()
    max_bytes: int | None = None


@dataclass
class _Outcome:
    run: Run
    outputs: dict[str, bytes | None] = field(default_factory=dict)
    opened: set[str] = field(default_factory=set)


def compare_revisions(before: str, after: str, job: Job) -> Result:
    repository = Repository.around(Path.cwd())
    old, new = repository.resolve(before), repository.resolve(after)
    require_command(job.command)
    for path in job.same:
        require_file_or_nothing(path)
    with scratch_folder() as scratch:
        local = LocalFiles.of(repository, leave_out=[scratch])
        changed = repository.changed_files(old, new)
        new_modules = local.new_modules if old.is_working_tree != new.is_working_tree else set()
        nothing_differs = UsageError(
            f"{before} and {after}: both are the code of {old.label}, so there is nothing to compare"
        )
        if not (changed or new_modules):
            raise nothing_differs
        if new_modules:
            old, new = (side.edited() if side.is_working_tree else side for side in (old, new))
        sandbox = Sandbox(repository, local, scratch)
        runs, opened = _Sides(job, sandbox, local, changed | new_modules).compare(old, new)
        if not (changed or opened & new_modules or runs[-1].partial):
            raise nothing_differs
        command = [sandbox.relocated(word, os.path.relpath(repository.root)) for word in job.command]
    for run in runs:
        run.command = redact_command(command)
    return Result(
        format=FORMAT, runs=runs, confirm_command=_confirm_command(repository, old, new, job, command)
    )


@dataclass(frozen=True)
class _Sides:
    job: Job
    sandbox: Sandbox
    local: LocalFiles
    changed: set[str]

    def compare(self, old: Revision, new: Revision) -> tuple[list[Run], set[str]]:
        """The runs, and the files that they opened."""
        before = self._run(old, "before")
        if before.run.partial:
            return [before.run], before.opened
        after = self._run(new, "after")
        runs, opened = [before.run, after.run], before.opened | after.opened
        if after.run.partial:
            return runs, opened
        notes = list(self._doubts(opened))
        for run in runs:
            run.notes += notes
        checks = _checks(before, after, None)
        if any(check.outcome == "changed" for check in checks):
            again = self._run(old, "before again, since the results differ")
            checks = checks if again.run.partial else _checks(before, after, again)
        after.run.checks += checks
        return runs, opened

    def _run(self, revision: Revision, variant: str) -> _Outcome:
        print(terminal_line(f"syncbench: running {variant}: {revision.label}"), file=sys.stderr, flush=True)
        try:
            with self.sandbox.holding(revision, self.job.command):
                outcome = self._profile(variant)
                outcome.run.notes += self._provenance(revision, outcome)
        except KeyboardInterrupt:
            source: Source = "cuda" if self.job.options.backend == "cuda" else "sim"
            run = Run(name=self._name, variant=variant, source=source, steps=0, sites=[], checks=[])
            run.partial, run.failure = True, "the comparison was interrupted"
            outcome = _Outcome(run)
        outcome.run.revision = revision.label
        return outcome

    @property
    def _name(self) -> str:
        return program_name(redact_command(self.job.command))

    def _profile(self, variant: str) -> _Outcome:
        job, sandbox = self.job, self.sandbox
        paths = {
            redact_source(str(path)): Path(os.path.realpath(sandbox.cwd / sandbox.relocated(str(path))))
            for path in job.same
        }
        with ExitStack() as stack:
            for path in paths.values():
                stack.enter_context(vacated(path))
            run = profile(
                [sandbox.relocated(word) for word in job.command],
                job.options,
                cwd=sandbox.cwd,
                named_from=Path.cwd(),
                env=sandbox.environment(self.changed),
                name=self._name,
                variant=variant,
            )
            outputs = {name: read_output(path, name, job.max_bytes) for name, path in paths.items()}
        run.failure = run.failure and sandbox.without_its_path(run.failure)
        run.notes = [sandbox.without_its_path(note) for note in run.notes]
        return _Outcome(run, outputs, sandbox.log()["own"])

    def _provenance(self, revision: Revision, outcome: _Outcome) -> Iterator[str]:
        """Say where a side's code came from, where that is not obvious. Refuse if it was not its own."""
        log = self.sandbox.log()
        if leaked := self._changed_among(log["checkout"]):
            cause = f"{revision.label} opened it in your checkout, not in its own copy; use a relative path"
            raise UsageError(f"{leaked[0]}: {cause}")
        if altered := next(self.local.altered_through_links(), None):
            cause = (
                "it is too large to copy and the program changed it, so one side would see the other's output"
            )
            raise UsageError(f"{altered}: {cause}; move it away")
        if log["replaced"]:
            names = listed(sorted(log["replaced"]))
            yield f"The installed {names} belongs to neither side, so each imported the repository's."
        if self.sandbox.borrowed:
            names = listed(self.sandbox.borrowed)
            yield f"Taken from the working tree, since {revision.label} lacks it: {names}."
        if outcome.run.partial and self.local.new_modules and not revision.is_working_tree:
            names = listed(sorted(self.local.new_modules))
            yield f"Untracked modules in tracked packages belong to the working tree alone: {names}."

    def _doubts(self, opened: set[str]) -> Iterator[str]:
        if not opened:
            cause = (
                "no Python process of it opened a file of this repository, so both sides ran the same code"
            )
            raise UsageError(f"{self._name}: {cause}")
        if not self._changed_among(opened):
            self._refuse_a_twin()
            files = counted(len(self.changed), "file")
            yield f"The sides differ in {files}, of which the program opened none."
        if compiled := sorted(name for name in self.changed if name.endswith(_COMPILED_SOURCES)):
            names = listed(compiled, most=3)
            yield f"Nothing was rebuilt, though the sides differ in {names}: both use your built extensions."

    def _refuse_a_twin(self) -> None:
        """The last line of defence, for a copy of the library that no import could be steered away from."""
        changed = {Path(name).parts[-2:]: name for name in self.changed}
        for twin in sorted(self.sandbox.log()["elsewhere"]):
            if name := changed.get(Path(twin).parts[-2:]):
                cause = f"the program ran {redact_source(twin)} in its place, so both sides ran the same code"
                raise UsageError(f"{name}: {cause}; install the checkout with `pip install --editable`")

    def _changed_among(self, files: set[str]) -> list[str]:
        """A changed submodule stands for all its files."""
        return sorted(
            name
            for name in files
            if name in self.changed or any(folder.as_posix() in self.changed for folder in Path(name).parents)
        )


def _checks(before: _Outcome, after: _Outcome, again: _Outcome | None) -> list[Check]:
    digests = (side.run.parameters_digest for side in (before, after, again) if side)
    return [
        parameters_check(*digests),
        *(
            file_check(name, content, after.outputs[name], again.outputs[name] if again else None)
            for name, content in before.outputs.items()
        ),
    ]


def _confirm_command(
    repository: Repository, old: Revision, new: Revision, job: Job, command: list[str]
) -> str:
    sides = [WORKING_TREE if side.is_edited else side.label for side in (old, new)]
    words = ["syncbench", "compare", *sides, "--backend", "cuda"]
    words += [word for path in job.same for word in ("--same", redact_source(str(path)))]
    words += ["--max-updates", str(job.options.max_updates)] if job.options.max_updates else []
    folder = Path.cwd().resolve().relative_to(repository.root)
    go_there = f"cd {shlex.quote(folder.as_posix())} && " if folder.parts else ""
    return f"{go_there}{shlex.join(words)} -- {for_another_machine(redact_command(command))}"
