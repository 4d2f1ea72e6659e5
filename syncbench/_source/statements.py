"""The statements around a line of source."""

import functools
import io
import linecache
import re
import tokenize


def statement_at(filename: str, line: int) -> str:
    """The statement that covers `line`, or a compound one's header. Empty if there is no source.

    It is spelled so that comments and line wrapping do not change it.
    """
    lines = linecache.getlines(filename)
    if not 0 < line <= len(lines):
        return ""
    try:
        return _logical_lines("".join(lines)).get(line) or lines[line - 1].strip()
    except (SyntaxError, tokenize.TokenError):  # the file changed after it was imported
        return lines[line - 1].strip()


@functools.lru_cache(maxsize=64)
def _logical_lines(source: str) -> dict[int, str]:
    """Map each physical line to its logical line, which for a compound statement is the header."""
    code = source.split("\n")
    statements: dict[int, str] = {}
    first = None
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        row, column = token.start
        if token.type == tokenize.COMMENT:
            code[row - 1] = code[row - 1][:column]
        elif token.type == tokenize.NEWLINE and first is not None:
            statements.update(dict.fromkeys(range(first, row + 1), _unwrap(code[first - 1 : row])))
            first = None
        elif first is None and token.type not in (tokenize.NL, tokenize.INDENT, tokenize.DEDENT):
            first = row
    return statements


def _unwrap(lines: list[str]) -> str:
    text = "\n".join(filter(None, (line.strip().removesuffix("\\").rstrip() for line in lines)))
    text = re.sub(r"([(\[{])\n", r"\1", text)
    text = re.sub(r",?\n([)\]}])", r"\1", text)
    return text.replace("\n", " ")
