import io
import os
import sys

import pytest
from rich.console import Console

from syncbench._errors import UsageError
from syncbench._render import terminal
from syncbench._render.view import view
from tests.render import media, records

LONG_PATH = "a_very_long_package/" * 6 + "with space.py"


@pytest.mark.parametrize("form", records.FORMS)
def test_only_source_lines_run_past_80_columns(form):
    shown = media.printed(records.FORMS[form](), force_terminal=True, color_system=None)
    assert {line.strip() for line in shown.splitlines() if len(line) > 80} <= {records.NAN_FILTER}


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_place_is_never_cut_or_broken(is_terminal):
    result = records.result(records.run(records.site(file=LONG_PATH)))
    assert f"{LONG_PATH}:7" in media.printed(result, width=40, force_terminal=is_terminal, color_system=None)


def test_piped_output_is_plain_and_unwrapped():
    shown = media.printed(records.comparison(), width=40)
    assert shown.splitlines()[0] == media.verdict(records.comparison())
    assert "\x1b" not in shown


@pytest.mark.parametrize(("no_color", "is_styled"), [("", True), ("1", False)])
def test_no_color_turns_off_every_escape_code(monkeypatch, no_color, is_styled):
    monkeypatch.setenv("NO_COLOR", no_color)
    shown = media.printed(records.case(), force_terminal=True, color_system="standard")
    assert ("\x1b[" in shown) == is_styled


def test_a_stream_that_takes_only_ascii_gets_the_whole_report():
    result = records.case()
    result.runs[0].sites[0].file = "é.py"
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    terminal.show(view(result), Console(file=stream))
    assert b"290 us" in stream.buffer.getvalue()
    assert b"\\xe9.py:31" in stream.buffer.getvalue()


def test_a_closed_pipe_is_no_failure(monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        terminal.show(view(records.case()))
        assert os.path.samestat(os.fstat(writer), os.stat(os.devnull))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_gets_one_line(monkeypatch):
    with open("/dev/full", "w") as full:
        monkeypatch.setattr(sys, "stdout", full)
        with pytest.raises(UsageError, match="standard output: cannot write it: No space left"):
            terminal.show(view(records.case()))
