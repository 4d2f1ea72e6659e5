"""Showing a result, and writing it to the `--out` folder."""

from pathlib import Path

from rich.console import Console
from rich.progress import track

from syncbench._record.result import Result
from syncbench._render import folder, markdown, tables, terminal
from syncbench._render.blocks import Code
from syncbench._render.subjects import subjects
from syncbench._render.view import view
from syncbench._text.units import counted


def prepare(out: Path | None) -> None:
    """Call before long work, so that a bad `--out` is found at once."""
    if out is not None:
        folder.require_usable(out)


def publish(result: Result, out: Path | None, top: int | None = None) -> None:
    try:
        terminal.show(view(result), top=top)
    finally:  # output that cannot be written must not cost the files
        if out is not None:
            write(result, out)


def write(result: Result, out: Path) -> None:
    """Write the result, its reports, its tables and its plots, and say so on stderr."""
    messages = terminal.SteadyConsole(stderr=True)
    with folder.opened(out) as target:
        target.save(result)
        target.remove_stale()
        plot_count = _write_reports(result, target, messages)
    written = f"result.json, report.md, report.html, CSV and {counted(plot_count, 'plot')}"
    terminal.say([f"Wrote {written} to ", Code(str(out))], messages)


def _write_reports(result: Result, target: folder.Folder, messages: Console) -> int:
    from syncbench._render import html
    from syncbench._render.plots import plots  # matplotlib takes longer to import than all the rest

    found, shown = subjects(result), view(result)
    is_quiet = not messages.is_terminal
    drawn = list(
        track(plots(found), "Plotting", len(found), console=messages, transient=True, disable=is_quiet)
    )
    for plot in (plot for group in drawn for plot in group):
        target.write(f"{plot.name}.png", plot.png)
        target.write(f"{plot.name}.svg", plot.svg)
    # A comparison is pasted into a comment, where a link to a local picture would be broken.
    images = [
        [(f"{plot.name}.png", plot.title) for plot in group if subject.form != "comparison"]
        for subject, group in zip(found, drawn, strict=True)
    ]
    target.write("report.md", markdown.render(shown, images))
    target.write("report.html", html.render(shown, drawn))
    for name, content in tables.csv_files(result).items():
        target.write(name, content)
    return sum(map(len, drawn))
