"""Hostile names stay text in every medium."""

import csv
import io
import random
from xml.etree import ElementTree

import msgspec
import pytest

from syncbench._record.result import Result
from syncbench._render.markdown import markdown
from syncbench._render.plots import plots
from syncbench._render.subjects import subjects
from syncbench._render.tables import csv_files
from syncbench._text import escape
from tests.render import media, records

HOSTILE = (
    "=cmd() <script>alert(1)</script> a|b \\| `c` ``` [red]d[/red] $x^$ @name #12 *e* _f_ ~~g~~ &lt; "
    "![h](http://i) </details> :smile: ##[error] \x1b[31m\x07\u202e\r\n::error::j"
)
FIXED_WORDS = {"kind", "source", "step_basis", "verdict", "style", "outcome"}


def poisoned(form, text=HOSTILE):
    """The result with `text` put before every free string in it."""

    def poison(value):
        if isinstance(value, dict):
            return {key: item if key in FIXED_WORDS else poison(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [poison(item) for item in value]
        if isinstance(value, str) and value.startswith("torch/"):  # which decides how its site is grouped
            return value + text
        return text + value if isinstance(value, str) and value else value

    return msgspec.convert(poison(msgspec.to_builtins(records.FORMS[form]())), Result)


@pytest.mark.parametrize("form", records.FORMS)
def test_markdown_gains_no_markup_and_mentions_nobody(form):
    page, harmless = media.markdown_page(poisoned(form)), media.markdown_page(records.FORMS[form]())
    assert set(page.tags) - {"code"} <= set(harmless.tags) | {"p"}
    assert [len(row) for row in page.rows] == [len(row) for row in harmless.rows]
    assert escape.printable(HOSTILE) in page.text
    assert not any(live in page.prose for live in ("@name", "$x", "#12", "http://", ":smile:"))
    assert "\x1b" not in markdown(poisoned(form))


@pytest.mark.parametrize("form", records.FORMS)
def test_html_gains_no_markup(form):
    page = media.html_page(poisoned(form))
    assert set(page.tags) == set(media.html_page(records.FORMS[form]()).tags)
    assert page.tags.count("script") == 1
    assert escape.printable(HOSTILE) in page.text


@pytest.mark.parametrize("form", records.FORMS)
@pytest.mark.parametrize("text", [HOSTILE, "::error::k "])
@pytest.mark.parametrize("wraps", [False, True])
def test_the_terminal_gets_no_control_codes_and_no_workflow_commands(form, text, wraps):
    shown = media.printed(poisoned(form, text), force_terminal=wraps, color_system=None)
    assert all(line.isprintable() and not line.lstrip().startswith("::") for line in shown.split("\n"))
    assert "##[" not in shown
    assert "[red]d[/red]" in shown or text != HOSTILE


@pytest.mark.parametrize("form", records.FORMS)
def test_no_csv_cell_is_a_formula(form):
    for content in csv_files(poisoned(form)).values():
        cells = [cell for row in csv.reader(io.StringIO(content)) for cell in row]
        assert any(cell.startswith("'=cmd()") for cell in cells)
        assert not any(cell.startswith(("=", "+", "-", "@")) or "\x1b" in cell for cell in cells)


def test_plot_labels_are_neither_formulas_nor_markup():
    [drawn] = plots(subjects(poisoned("case", "../$x^$ <b>\x1b\x00日 ")))
    for plot in drawn:
        assert "$x^$ <b>\\x1b\\x00日" in "".join(ElementTree.fromstring(plot.svg).itertext())
        assert "/" not in plot.name


def test_random_text_reads_back_from_a_markdown_table():
    rng = random.Random(0)
    for _ in range(400):
        text = "".join(rng.choices("ab1 \\`*_[]()<>|~#&;!$@:/.-", k=rng.randint(1, 12))).strip() or "a"
        for spelled in (escape.markdown_text(text), escape.markdown_code(text)):
            page = media.from_markdown(f"| {spelled} | x |\n|-|-|")
            assert page.rows == [[text, "x"]]
            assert set(page.tags) <= {"table", "thead", "tr", "th", "code"}


def test_an_address_between_code_tags_cannot_become_a_link():
    assert escape.markdown_code("a|http://www.b") == "<code>a&#124;http&#58;//www&#46;b</code>"


def test_annotations_hold_no_separators():
    assert escape.annotation_message("50%\r\n::error::x\x1b") == "50%25%0A::error::x\\x1b"
    assert escape.annotation_property("a,b:c.py") == "a%2Cb%3Ac.py"
