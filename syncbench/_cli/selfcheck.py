"""`syncbench selfcheck`."""

from pathlib import Path
from typing import Annotated

import typer

from syncbench._errors import ExitCode


def selfcheck(
    out: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Write selfcheck.json and selfcheck.md there.")
    ] = None,
) -> None:
    """Compare the simulator with this machine's GPU.

    Counts the syncs of several hundred small probes on both backends, and lists where they disagree.
    On a torch release too old for the simulator, it uses counts that the simulator saved on a newer one.
    Exits 1 on a disagreement, and 2 without a GPU.

    \b
    Examples:
      syncbench selfcheck
      syncbench selfcheck --out selfcheck
    """
    from syncbench._render import terminal
    from syncbench._selfcheck import report
    from syncbench._selfcheck.check import check

    if out is not None:
        report.require_usable(out)
    findings = check()
    if out is not None:
        report.save(findings, out)
    terminal.show(report.view(findings))
    if out is not None:
        typer.echo(f"Wrote {report.JSON} and {report.MARKDOWN} to {out}", err=True)
    if findings.having("disagree"):
        raise typer.Exit(ExitCode.CHECK_FAILED)
