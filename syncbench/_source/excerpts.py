"""The source that a result shows of a site. Results get pasted into public pull requests."""

import functools
import io
import linecache
import textwrap
import tokenize
from collections.abc import Iterator

from syncbench._events import Excerpt
from syncbench._secrets import HIDDEN, redact_source, redact_text
from syncbench._source.statements import statement_at

_LINES_EACH_SIDE = 3
_LONGEST_LINE = 200
_ANY_STRING = '"…"'
_Position = tuple[int, int]


@functools.lru_cache(maxsize=4096)
def shown_statement_at(filename: str, line: int) -> str:
    """With its secrets hidden. It names the site, so statements that differ only in those get numbers."""
    statement = statement_at(filename, line)
    shown = redact_source(statement)
    if shown == statement or HIDDEN not in shown:
        return shown
    others = dict.fromkeys(statement_at(filename, earlier) for earlier in range(1, line + 1))
    number = [other for other in others if redact_source(other) == shown].index(statement) + 1
    return shown if number == 1 else f"{HIDDEN}{number}".join(shown.rsplit(HIDDEN, 1))


@functools.lru_cache(maxsize=4096)
def excerpt_at(filename: str, line: int) -> Excerpt | None:
    """The lines around a site, without comments and strings, since no name tells which of them is a key.

    The site's own statement keeps its strings if it is shown whole anyway. None if there is no source.
    """
    source = linecache.getlines(filename)
    if not 0 < line <= len(source):
        return None
    try:
        spans = _comments_and_strings("".join(source))
    except (SyntaxError, tokenize.TokenError):  # the file changed after it was imported
        return None
    statement = statement_at(filename, line)
    is_shown_whole = redact_source(statement) == statement
    first, last = max(line - _LINES_EACH_SIDE, 1), min(line + _LINES_EACH_SIDE, len(source))
    lines = {number: source[number - 1] for number in range(first, last + 1)}
    for start, end, stand_in in reversed(spans):
        rows = range(max(start[0], first), min(end[0], last) + 1)
        if rows and stand_in and is_shown_whole and statement_at(filename, start[0]) == statement:
            continue
        for row in rows:
            head = lines[row][: start[1]] + stand_in if row == start[0] else ""
            lines[row] = head + (lines[row][end[1] :] if row == end[0] else "")
    text = textwrap.dedent(redact_text("\n".join(one.rstrip() for one in lines.values())))
    return Excerpt(
        first, [one[:_LONGEST_LINE] + "…" * (len(one) > _LONGEST_LINE) for one in text.split("\n")]
    )


@functools.lru_cache(maxsize=64)
def _comments_and_strings(source: str) -> list[tuple[_Position, _Position, str]]:
    """Where each starts and ends, and what is shown in its place."""
    return list(_spans(tokenize.generate_tokens(io.StringIO(source).readline)))


def _spans(tokens: Iterator[tokenize.TokenInfo]) -> Iterator[tuple[_Position, _Position, str]]:
    opened: list[_Position] = []  # since Python 3.12 an f-string is several tokens, and may hold another
    for token in tokens:
        kind = tokenize.tok_name[token.type]
        if kind.endswith("STRING_START"):
            opened.append(token.start)
        elif kind.endswith("STRING_END"):
            start = opened.pop()
            if not opened:
                yield start, token.end, _ANY_STRING
        elif not opened and kind in ("STRING", "COMMENT"):
            yield token.start, token.end, _ANY_STRING if kind == "STRING" else ""
        elif kind == "ERRORTOKEN":
            raise tokenize.TokenError
