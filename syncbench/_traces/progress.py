"""A progress bar for reading traces, on a terminal only."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from syncbench._inputs.content import Progress


@contextmanager
def progress_bar(total_bytes: int) -> Iterator[Progress | None]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = ("Reading", progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn())
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=total_bytes)
        yield lambda size: bar.advance(task, size)
