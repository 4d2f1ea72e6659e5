"""The lines around a site, which report.html shows it in."""

import functools
import linecache
import re
import textwrap

from syncbench._events import Excerpt
from syncbench._secrets import HIDDEN, redact_source, redact_text
from syncbench._source.statements import statement_at

_LINES_EACH_SIDE = 3
_LONGEST_LINE = 200
_STRING = re.compile(r""""[^"]*"|'[^']*'""")


@functools.lru_cache(maxsize=4096)
def excerpt_at(filename: str, line: int) -> Excerpt | None:
    """None if there is no source."""
    source = linecache.getlines(filename)
    if not 0 < line <= len(source):
        return None
    numbers = range(max(line - _LINES_EACH_SIDE, 1), min(line + _LINES_EACH_SIDE, len(source)) + 1)
    text = "\n".join(_without_secrets(source[n - 1].rstrip(), statement_at(filename, n)) for n in numbers)
    lines = textwrap.dedent(redact_text(text)).split("\n")
    return Excerpt(
        numbers.start, [one if len(one) <= _LONGEST_LINE else one[:_LONGEST_LINE] + "…" for one in lines]
    )


def _without_secrets(line: str, statement: str) -> str:
    """In a statement of several lines, the name that gives a secret away may stand on another."""
    if line.strip() != statement and redact_source(statement) != statement:
        line = _STRING.sub(f'"{HIDDEN}"', line)
    return line
