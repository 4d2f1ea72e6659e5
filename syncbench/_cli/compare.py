import os
from pathlib import Path
from typing import Annotated

import typer

from syncbench._cli.options import (
    AllowWrite,
    Backend,
    Bundle,
    Gpu,
    MaxSize,
    MaxUpdates,
    Out,
    Same,
    ShapesOnly,
    StepAt,
    StepMs,
    Timeout,
    Tolerance,
    Top,
    program_of,
)
from syncbench._errors import ExitCode, UsageError
from syncbench._options import RunOptions


def compare(
    context: typer.Context,
    before: Annotated[str, typer.Argument(metavar="A", help="Before: a result, a trace or a revision.")],
    after: Annotated[str, typer.Argument(metavar="B", help="After.")],
    same: Same = None,
    tolerance: Tolerance = None,
    pairs: Annotated[
        int | None,
        typer.Option(
            "--pairs",
            metavar="N",
            min=1,
            help="On cuda, time the sides in N more pairs of runs, for a ratio and a verdict. Try 6.",
        ),
    ] = None,
    backend: Backend = "auto",
    out: Out = None,
    bundle: Bundle = False,
    top: Top = None,
    gpu: Gpu = None,
    shapes_only: ShapesOnly = False,
    step_ms: StepMs = None,
    max_updates: MaxUpdates = None,
    step_at: StepAt = None,
    timeout: Timeout = None,
    allow_write: AllowWrite = None,
    max_size: MaxSize = None,
) -> None:
    """Show what a change did to the syncs, and whether the results stayed the same.

    With a command, A and B are git revisions, and each runs it in a private write layer. "." is the working
    tree with its uncommitted changes, and "main..." is where HEAD left main.

    \b
    Examples:
      syncbench compare main... . --out evidence -- python train.py
      syncbench compare HEAD~1 HEAD --same losses.json -- python train.py
      syncbench compare before/result.json after/result.json
      syncbench compare before.json.gz after.json.gz
    """
    from syncbench._render.publish import prepare, publish

    if command := program_of(context):
        from syncbench._compare.bundle import copy_sources, require_out
        from syncbench._compare.revisions import compare_revisions
        from syncbench._compare.workspace import Job

        prepare(out)
        if bundle:
            require_out(out)
        options = RunOptions(
            backend=backend,
            gpu=gpu,
            max_updates=max_updates,
            timeout=timeout,
            allow_write=allow_write or (),
            shapes_only=shapes_only,
            step_ms=step_ms,
            step_at=step_at,
            measure="profile",
            trace_folder=str(out) if out else None,
        )
        job = Job(
            command=command,
            options=options,
            same=same or [],
            tolerance=tolerance,
            pairs=pairs,
            max_bytes=max_size,
        )
        result = compare_revisions(before, after, job)
        if bundle and out:
            copy_sources(result, out)
    else:
        from syncbench._compare.saved import compare_saved

        for side in (before, after):
            if not os.path.lexists(side):
                raise UsageError(
                    f"{side}: no such file; a revision needs a command, as in `-- python train.py`"
                )
        if shapes_only or step_ms:
            raise UsageError("--shapes-only and --step-ms apply to a program: give its command after --")
        if same:
            raise UsageError(f"--same {same[0]}: it needs two revisions and a command that writes the file")
        if bundle:
            raise UsageError("--bundle: it needs two revisions and a command whose scripts it copies")
        if pairs:
            raise UsageError("--pairs: it needs two revisions and a command to time")
        if tolerance:
            raise UsageError("--tolerance: it needs two revisions and a command, as results hold no weights")
        prepare(out)
        result = compare_saved(Path(before), Path(after), max_bytes=max_size)
    publish(result, out, top)
    if any(run.partial for run in result.runs):
        raise typer.Exit(ExitCode.PROGRAM_FAILED)
    # A race or a failed check on the "before" side may be just what the change fixes.
    holds = all(run.checks_hold for run in result.runs if run.variant == "after")
    raise typer.Exit(ExitCode.FINE if holds else ExitCode.CHECK_FAILED)
