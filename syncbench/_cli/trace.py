"""`syncbench trace`."""

from pathlib import Path
from typing import Annotated

import typer

from syncbench._cli.options import MaxSize, Out, Top


def trace(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE ...",
            readable=False,
            help="A trace, or a folder with one run's ranks. Each is a run.",
        ),
    ],
    out: Out = None,
    top: Top = None,
    max_size: MaxSize = None,
) -> None:
    """List the syncs in saved traces, with what each costs.

    Reads torch.profiler traces (CUDA or ROCm) and Nsight Systems SQLite exports, plain or gzipped.

    \b
    Examples:
      syncbench trace trace.json.gz
      syncbench trace traces/ --out evidence
      syncbench trace report.sqlite
    """
    from syncbench._record.result import FORMAT, Result
    from syncbench._render.publish import prepare, publish
    from syncbench._traces.reader import read_runs

    prepare(out)
    publish(Result(format=FORMAT, runs=read_runs(files, max_bytes=max_size)), out, top)
