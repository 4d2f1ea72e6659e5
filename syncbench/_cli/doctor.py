"""`syncbench doctor`."""

import typer

from syncbench._errors import ExitCode


def doctor() -> None:
    """Print the versions, and what works on this machine.

    Profiles a tiny training loop on each backend, and tries the sandbox. Paste the output into a bug report.
    Exits 1 if neither backend works.

    \b
    Examples:
      syncbench doctor
    """
    from syncbench import _doctor
    from syncbench._text.escape import terminal_line

    def show(label: str, text: str) -> None:
        typer.echo(f"{label:<20}{terminal_line(text)}")

    for row in _doctor.versions():
        show(*row)
    works = False
    for backend in ("cuda", "sim"):
        trial = _doctor.try_backend(backend)
        works |= trial.works
        show(f"{backend} backend", trial.summary)
        for hook, outcome in trial.details:
            show(f"  {hook}", outcome)
    show("sandbox", _doctor.sandbox())
    if not works:
        raise typer.Exit(ExitCode.CHECK_FAILED)
