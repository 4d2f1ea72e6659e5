"""A view as one HTML file that needs nothing else."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from typing import TYPE_CHECKING

import jinja2

from syncbench._record.result import Span
from syncbench._render.blocks import Row, Section, Table, View, plain
from syncbench._render.markdown import SIGNATURE
from syncbench._text.escape import printable
from syncbench._text.units import counted, duration

if TYPE_CHECKING:
    from syncbench._render.plots import Plot

_MOST_WAITS = 2000
"""Of one timeline. Each is a link, and more would make the page slow."""


@dataclass(frozen=True)
class _Links:
    """The names by which a section's waits lead to its rows."""

    by_row: dict[int, str]
    by_label: dict[str, str]

    @classmethod
    def of(cls, section: Section, number: int) -> "_Links":
        links = cls({}, {})
        rows = (row for block in section.blocks if isinstance(block, Table) for row in block.rows)
        for index, row in enumerate((row for row in rows if row.site), start=1):
            name = links.by_row[id(row)] = f"site-{number}-{index}"
            for label in row.site.labels if row.site else ():
                links.by_label.setdefault(label, name)
        return links

    def name_of(self, row: Row) -> str | None:
        return self.by_row.get(id(row))


def render(view: View, plots: Sequence[Sequence["Plot"]]) -> str:
    """`plots` holds those of each section."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        printable=printable,
        plain=plain,
        base64=_base64,
        form=lambda part: type(part).__name__,
        counted=counted,
        duration=duration,
        source_line=_source_line,
        longest=_longest,
        outline=_outline,
    )
    script = _resource("report.js")
    return environment.from_string(_resource("report.html.j2")).render(
        view=view,
        plots=plots,
        links=[_Links.of(section, index) for index, section in enumerate(view.sections, start=1)],
        most_waits=_MOST_WAITS,
        signature=SIGNATURE,
        style=_resource("report.css"),
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )


def _source_line(line: str) -> str:
    return printable(line.expandtabs(4))


def _longest(waits: Sequence[Span]) -> list[Span]:
    """In the order of time."""
    kept = sorted(waits, key=lambda wait: wait.start_us - wait.end_us)[:_MOST_WAITS]
    return sorted(kept, key=lambda wait: wait.start_us)


def _outline(spans: Sequence[Span], end_us: float) -> str:
    """An SVG path with a box for each span, in a picture 100 wide and 1 high."""
    edges = ((100 * span.start_us / end_us, 100 * span.end_us / end_us) for span in spans)
    return "".join(f"M{start:.5f} 0V1H{end:.5f}V0z" for start, end in edges)


def _resource(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
