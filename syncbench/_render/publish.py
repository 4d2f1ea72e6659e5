"""Showing a result, and writing it to the `--out` folder."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console

from syncbench._record.result import Result
from syncbench._render import folder, markdown, tables, terminal
from syncbench._render.blocks import Code, View
from syncbench._render.subjects import Subject, subjects
from syncbench._render.view import view_of
from syncbench._text.units import counted


def prepare(out: Path | None) -> None:
    """Call before long work, so that a bad `--out` is found at once."""
    if out is not None:
        folder.require_usable(out)


def publish(result: Result, out: Path | None, top: int | None = None) -> None:
    """`top` is how many sites to show: 0 for all, and None for as many as fit a screen."""
    found = subjects(result)
    view = view_of(result, found)
    try:
        terminal.show(view, top=top)
    finally:  # output that cannot be written must not cost the files
        if out is not None:
            _write(result, found, view, out, top)


def write(result: Result, out: Path, top: int | None = None) -> None:
    """Write the result, its reports, its tables and its plots, and say so on stderr."""
    found = subjects(result)
    _write(result, found, view_of(result, found), out, top)


def _write(result: Result, found: Sequence[Subject], view: View, out: Path, top: int | None) -> None:
    from syncbench._render import html  # these two take longer to import than all the rest
    from syncbench._render.plots import plots

    messages = terminal.SteadyConsole(stderr=True)
    with folder.opened(out) as target:
        target.save(result)  # first, since all else can be made again from it
        target.remove_stale()
        drawn = list(plots(_with_progress(found, messages), is_alone=len(found) == 1))
        for plot in (plot for group in drawn for plot in group):
            target.write(f"{plot.name}.png", plot.png)
            target.write(f"{plot.name}.svg", plot.svg)
        # A comparison is pasted into a comment, where a link to a local picture would be broken.
        images = [
            [(f"{plot.name}.png", plot.title) for plot in group if subject.form != "comparison"]
            for subject, group in zip(found, drawn, strict=True)
        ]
        target.write("report.md", markdown.render(view, images, top=top))
        if is_change := [subject.form for subject in found] == ["comparison"]:
            target.write("pr.md", markdown.for_pull_request(result, found[0]))
        target.write("report.html", html.render(view, drawn))
        for name, content in tables.csv_files(result).items():
            target.write(name, content)
    reports = "pr.md, " * is_change + "report.md, report.html"
    written = f"result.json, {reports}, CSV and {counted(sum(map(len, drawn)), 'plot')}"
    terminal.say([f"Wrote {written} to ", Code(str(out))], messages)


def _with_progress(found: Sequence[Subject], messages: Console) -> Iterable[Subject]:
    if len(found) < 2 or not messages.is_terminal:
        return found
    from rich.progress import track

    return track(found, "Plotting", console=messages, transient=True)
