"""A view as one HTML file that needs nothing else."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources
from typing import TYPE_CHECKING

import jinja2

from syncbench._render.blocks import View, plain
from syncbench._render.markdown import SIGNATURE
from syncbench._text.escape import printable

if TYPE_CHECKING:
    from syncbench._render.plots import Plot


def render(view: View, plots: Sequence[Sequence["Plot"]]) -> str:
    """`plots` holds those of each section."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        printable=printable, plain=plain, base64=_base64, form=lambda part: type(part).__name__
    )
    script = _resource("report.js")
    return environment.from_string(_resource("report.html.j2")).render(
        view=view,
        plots=plots,
        signature=SIGNATURE,
        style=_resource("report.css"),
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )


def _resource(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
