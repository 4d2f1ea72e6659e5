"""Handing over the patch and its evidence."""

from pathlib import Path

from rich.text import Text

from syncbench import _out
from syncbench._fix.patch import Patch
from syncbench._record.result import Result
from syncbench._render import publish, terminal
from syncbench._render.blocks import Code
from syncbench._render.view import view
from syncbench._render.view.fix import without_tables
from syncbench._secrets import redact_source
from syncbench._text.escape import terminal_line
from syncbench._text.units import counted

PATCH = "fix.patch"
_SIGNATURE = b"Written by syncbench fix. Apply it with `git apply`, from the root of the repository.\n"
"""git skips what stands before the first file."""
_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def prepare(out: Path | None) -> None:
    publish.prepare(out)
    if out:
        _out.require_usable(out, PATCH)


def deliver(result: Result, patch: Patch, *, out: Path | None, top: int | None, apply: bool) -> None:
    content = bytes(patch)
    if out:  # even if it is empty, so that an earlier patch cannot pass for this one
        _out.write(out / PATCH, content and _SIGNATURE + content, _SIGNATURE)
    if content:
        _show(content)
    whole = view(result)
    try:
        terminal.show(without_tables(whole) if content and top is None else whole, top=top)
    finally:  # output that cannot be written must not cost the files
        if out:
            publish.write(result, out, top)
    messages = terminal.SteadyConsole(stderr=True)
    if content and apply:
        patch.apply()
        terminal.say([f"Applied the patch to {counted(len(patch.files), 'file')}."], messages)
    elif content:
        saved: list[str | Code] = [", or use ", Code(str(out / PATCH))] if out else []
        terminal.say(["Your files are unchanged: add ", Code("--apply"), *saved, "."], messages)


def _show(content: bytes) -> None:
    """For reading: secrets are hidden and control characters spelled out, as in every other output."""
    lines = redact_source(content.decode(errors="replace")).removesuffix("\n").split("\n")
    shown = ("\t".join(map(terminal_line, line.removesuffix("\r").split("\t"))) for line in lines)
    text = Text("\n").join(Text(line, _STYLES.get(line[:1], "")) for line in shown)
    console = terminal.SteadyConsole()
    console.print(text, end="\n\n", soft_wrap=True)
