"""Running a command in private copies of the user's repository, and collecting what it computed."""

import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from syncbench._errors import UsageError
from syncbench._events import Source
from syncbench._options import RunOptions
from syncbench._profile.program import profile, program_name, require_command
from syncbench._record.result import Run
from syncbench._same_results.recording import recording
from syncbench._same_results.trial import AS_IT_IS, Conditions, Trial
from syncbench._sandbox.git import WORKING_TREE, Repository, Revision
from syncbench._sandbox.local_files import LocalFiles
from syncbench._sandbox.same_files import require_file_or_nothing, vacated
from syncbench._sandbox.sandbox import Sandbox
from syncbench._sandbox.scratch import scratch_folder
from syncbench._secrets import redact_command, redact_source
from syncbench._text.escape import terminal_line
from syncbench._text.units import listed


@dataclass(frozen=True, kw_only=True)
class Job:
    """What each side runs, and how its results are compared."""

    command: Sequence[str]
    options: RunOptions
    same: Sequence[Path] = ()
    tolerance: float | None = None
    max_bytes: int | None = None
    pairs: int | None = None


@contextmanager
def workspace(job: Job) -> Iterator["Workspace"]:
    """For the repository around the working directory."""
    repository = Repository.around(Path.cwd())
    require_command(job.command)
    for path in job.same:
        require_file_or_nothing(path)
    with scratch_folder() as scratch:
        yield Workspace(job, repository, scratch)


class Workspace:
    def __init__(self, job: Job, repository: Repository, scratch: Path) -> None:
        self.job = job
        self.repository = repository
        self.local = LocalFiles.of(repository, leave_out=[scratch])
        self.changed: set[str] = set()
        """The files that the sides differ in, besides any edits. A submodule counts as one."""
        self._scratch = scratch
        self._sandbox = Sandbox(repository, self.local, scratch)
        self.name = program_name(redact_command(job.command))
        root = os.path.relpath(repository.root)
        self.command = redact_command([self._sandbox.relocated(word, root) for word in job.command])
        """As a report shows it."""

    def run(
        self,
        variant: str,
        revision: Revision | None = None,
        *,
        edits: Mapping[str, bytes] | None = None,
        options: RunOptions | None = None,
        keep_values: bool = True,
        quiet: bool = False,
        conditions: Conditions = AS_IT_IS,
    ) -> Trial:
        """Run the job in a fresh copy of `revision`, by default of the working tree.

        `edits` gives files of the copy a new content. With `quiet`, the program's own output is not shown.
        """
        revision = revision or self.repository.resolve(WORKING_TREE)
        revision = revision.edited() if edits else revision
        options = options or self.job.options
        changed = self.changed | set(edits or ())
        if not quiet:
            print(
                terminal_line(f"syncbench: running {variant}: {revision.label}"), file=sys.stderr, flush=True
            )
        try:
            with self._sandbox.holding(revision, self.job.command, edits or {}):
                trial = self._profile(
                    variant,
                    options,
                    changed,
                    keep_values and not options.shapes_only,
                    quiet,
                    conditions,
                )
                self._refuse_leaks(revision, changed)
                trial.run.notes += self._provenance(revision, trial.run)
        except KeyboardInterrupt:
            source: Source = "cuda" if options.backend == "cuda" else "sim"
            run = Run(name=self.name, variant=variant, source=source, steps=0, sites=[], checks=[])
            run.partial, run.failure = True, "the comparison was interrupted"
            trial = Trial(run, is_interrupted=True)
        trial.run.revision, trial.run.command = revision.label, self.command

        def repeat(conditions: Conditions) -> Trial:
            why = (
                "in fp32, to tell a change from rounding"
                if conditions.is_wide
                else "since the results differ"
            )
            print(terminal_line(f"syncbench: running {variant} again, {why}"), file=sys.stderr, flush=True)
            untraced = replace(options, trace_folder=None)
            return self.run(
                variant, revision, edits=edits, options=untraced, quiet=True, conditions=conditions
            )

        trial.repeat = repeat
        return trial

    def _profile(
        self,
        variant: str,
        options: RunOptions,
        changed: set[str],
        keep_values: bool,
        quiet: bool,
        conditions: Conditions,
    ) -> Trial:
        job, sandbox = self.job, self._sandbox
        paths = {redact_source(str(path)): sandbox.output_path(path) for path in job.same}
        command, environment = [sandbox.relocated(word) for word in job.command], sandbox.environment(changed)
        require_command(command, sandbox.cwd, environment)
        with ExitStack() as stack:
            outputs = stack.enter_context(
                recording(self._scratch, conditions, keep_values=keep_values, quiet=quiet)
            )
            for path in paths.values():
                stack.enter_context(vacated(path))
            interrupted = threading.Event()
            run = profile(
                [*outputs.launcher, *sandbox.launcher(quiet=False), *command],
                options,
                cwd=sandbox.cwd,
                named_from=Path.cwd(),
                env=environment | outputs.environment,
                name=self.name,
                variant=variant,
                on_interrupt=interrupted.set,
            )
            log = sandbox.log()
            trial = Trial(run, opened=log["own"], foreign_modules=log["elsewhere"])
            trial.is_interrupted = interrupted.is_set()
            named = {name: path for name, path in paths.items() if path.is_file()}
            outputs.collect(trial, sandbox.written_files() | named, job.same, job.max_bytes)
        run.failure = run.failure and sandbox.without_its_path(run.failure)
        run.notes = [sandbox.without_its_path(note) for note in run.notes]
        run.notes_on_times = [sandbox.without_its_path(note) for note in run.notes_on_times]
        return trial

    def _refuse_leaks(self, revision: Revision, changed: set[str]) -> None:
        log = self._sandbox.log()
        if refused := sorted(log["refused"]):
            cause = "the program names this file of yours by its real path, and tried to write to it"
            advice = "nothing was changed; give the program a relative path, or one outside the repository"
            raise UsageError(f"{redact_source(refused[0])}: {cause}, but {advice}")
        if leaked := changed_among(log["checkout"], changed):
            cause = f"{revision.label} opened it in your checkout, not in its own copy; use a relative path"
            raise UsageError(f"{leaked[0]}: {cause}")
        if altered := next(self.local.altered_through_links(), None):
            cause = "it is too large to copy and changed during the run, so the sides would not see the same"
            raise UsageError(f"{altered}: {cause}; move it away")

    def _provenance(self, revision: Revision, run: Run) -> Iterator[str]:
        """Where a side's code and data came from, if that is not obvious."""
        if replaced := self._sandbox.log()["replaced"]:
            names = listed(sorted(replaced))
            yield f"The installed {names} belongs to neither side, so each imported the repository's."
        if resumed := sorted(map(redact_source, self._sandbox.log()["resumed"])):
            yield (
                f"The program read {listed(resumed, most=3)}, which an earlier run had saved outside the "
                "repository. If it resumed from there, have it save inside, where each run starts afresh."
            )
        if self._sandbox.borrowed:
            names = listed(self._sandbox.borrowed)
            yield f"Taken from the working tree, since {revision.label} lacks it: {names}."
        if run.partial and self.local.new_modules and not revision.is_working_tree:
            names = listed(sorted(self.local.new_modules))
            yield f"Untracked modules in tracked packages belong to the working tree alone: {names}."


def changed_among(files: set[str], changed: set[str]) -> list[str]:
    """A changed submodule stands for all its files."""
    return sorted(
        name
        for name in files
        if name in changed or any(folder.as_posix() in changed for folder in Path(name).parents)
    )
