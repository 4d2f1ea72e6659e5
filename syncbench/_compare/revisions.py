"""Comparing two git revisions, each running the same command in a copy of its own."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from syncbench._compare.evidence import add_evidence
from syncbench._compare.pairs import require_gpu, time_in_pairs
from syncbench._compare.workspace import Job, Workspace, changed_among, workspace
from syncbench._errors import UsageError
from syncbench._profile.program import for_another_machine
from syncbench._record.result import FORMAT, Result
from syncbench._same_results.judge import Judge
from syncbench._same_results.trial import RepeatInterrupted, Trial
from syncbench._sandbox.git import WORKING_TREE, Revision
from syncbench._secrets import redact_source
from syncbench._text.units import counted, listed

_COMPILED_SOURCES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hip", ".hpp", ".pyx", ".rs")


def compare_revisions(before: str, after: str, job: Job) -> Result:
    if job.pairs:
        require_gpu(job.options.backend)
    with workspace(job) as space:
        old, new = space.repository.resolve(before), space.repository.resolve(after)
        changed = space.repository.changed_files(old, new)
        new_modules = space.new_modules if old.is_working_tree != new.is_working_tree else set()
        nothing_differs = UsageError(
            f"{before} and {after}: both are the code of {old.label}, so there is nothing to compare"
        )
        if not (changed or new_modules):
            raise nothing_differs
        if new_modules:
            old, new = (side.edited() if side.is_working_tree else side for side in (old, new))
        space.changed = changed | new_modules
        trials = _run_sides(space, old, new)
    if not (changed or any(trial.opened & new_modules for trial in trials) or trials[-1].run.partial):
        raise nothing_differs
    runs = [trial.run for trial in trials]
    result = Result(format=FORMAT, runs=runs, confirm_command=confirm_command(space, old, new))
    add_evidence(result, space, set().union(*(trial.opened for trial in trials)), (old, new))
    return result


def _run_sides(space: Workspace, old: Revision, new: Revision) -> list[Trial]:
    before = space.run("before", old)
    if before.run.partial:
        return [before]
    after = space.run("after", new)
    if after.run.partial:
        return [before, after]
    notes = list(_doubts(space, before, after))
    for trial in (before, after):
        trial.run.notes += notes
    try:
        after.run.checks += Judge(before, tolerance=space.job.tolerance).checks(after)
    except RepeatInterrupted:
        after.run.partial, after.run.failure = True, "the comparison was interrupted"
        return [before, after]
    if space.job.pairs:
        timed = replace(space.job.options, trace_folder=None, measure="steps")
        time_in_pairs(
            before.run,
            after.run,
            lambda: space.run("before, timed", old, options=timed, keep_values=False).run,
            lambda: space.run("after, timed", new, options=timed, keep_values=False).run,
            space.job.pairs,
        )
    return [before, after]


def _doubts(space: Workspace, before: Trial, after: Trial) -> Iterator[str]:
    opened = before.opened | after.opened
    if not opened:
        cause = "no Python process of it opened a file of this repository, so both sides ran the same code"
        raise UsageError(f"{space.name}: {cause}")
    if not changed_among(opened, space.changed):
        _refuse_a_twin(after.foreign_modules, space.changed)
        yield f"The sides differ in {counted(len(space.changed), 'file')}, of which the program opened none."
    if compiled := sorted(name for name in space.changed if name.endswith(_COMPILED_SOURCES)):
        names = listed(compiled, most=3)
        yield f"Nothing was rebuilt, though the sides differ in {names}: both use your built extensions."


def _refuse_a_twin(foreign_modules: set[str], changed: set[str]) -> None:
    """The last line of defence, for a copy of the library that no import could be steered away from."""
    by_ending = {Path(name).parts[-2:]: name for name in changed}
    for twin in sorted(foreign_modules):
        if name := by_ending.get(Path(twin).parts[-2:]):
            cause = f"the program ran {redact_source(twin)} in its place, so both sides ran the same code"
            raise UsageError(f"{name}: {cause}; install the checkout with `pip install --editable`")


def confirm_command(space: Workspace, old: Revision, new: Revision) -> str:
    """How a reviewer who has a GPU can repeat the comparison."""
    job = space.job
    sides = [WORKING_TREE if side.is_edited else side.label for side in (old, new)]
    words = ["syncbench", "compare", *sides, *job.options.flags_for_a_gpu()]
    words += [word for path in job.same for word in ("--same", redact_source(str(path)))]
    words += [] if job.tolerance is None else ["--tolerance", f"{job.tolerance:g}"]
    words += ["--pairs", str(job.pairs)] if job.pairs else []
    folder = Path.cwd().resolve().relative_to(space.repository.root)
    go_there = f"cd {shlex.quote(folder.as_posix())} && " if folder.parts else ""
    return f"{go_there}{shlex.join(words)} -- {for_another_machine(space.command)}"
