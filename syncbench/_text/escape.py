"""Names, paths and source lines come from other people's code. These keep them text in each medium."""

import re

# GitHub links or rewrites these after it has parsed the Markdown, so a backslash does not stop it.
_LIVE_WORD = re.compile(r"[@$]|#\d|://|www\.|:[\w+-]+:|^::|GH-\d", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*\[\]|~#]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_BREAKS_A_CODE_SPAN = re.compile(r"[`|]|<[A-Za-z/!?]")
_LIVE_IN_HTML_CODE = re.compile(r"[\\`*_\[\]|~&<>$@]|:(?=//)|(?<=www)\.", re.IGNORECASE)
"""Between `<code>` tags Markdown is still read, and an address would become a link."""


def printable(text: str) -> str:
    """One line, with escape codes and other invisible characters spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


def terminal_line(line: str) -> str:
    """A whole line for a terminal or a CI log, where a runner would obey `::error::` and `##[error]`."""
    return re.sub(r"^(\s*)::", r"\1\\::", printable(line)).replace("##[", "##\\[")


def markdown_text(text: str) -> str:
    """Prose, fit for a paragraph or a table cell."""
    return " ".join(_markdown_word(word) for word in printable(text).split(" "))


def _markdown_word(word: str) -> str:
    if _LIVE_WORD.search(word):
        return markdown_code(word)
    return _MARKUP.sub(r"\\\g<0>", word).translate(_ENTITIES)


def markdown_code(text: str) -> str:
    """Code, fit for a paragraph or a table cell."""
    text = printable(text).strip()
    if not _BREAKS_A_CODE_SPAN.search(text):
        return f"`{text}`" if text else ""
    return "<code>" + _LIVE_IN_HTML_CODE.sub(lambda found: f"&#{ord(found[0])};", text) + "</code>"


def markdown_block(command: str) -> str:
    """A fenced shell command."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
    return f"{fence}sh\n{terminal_line(command)}\n{fence}"


def csv_text(text: str) -> str:
    """A cell that a spreadsheet will not take for a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def annotation_message(text: str) -> str:
    """The message of a GitHub workflow command. It keeps its line breaks."""
    return "%0A".join(printable(line).replace("%", "%25") for line in text.splitlines())


def annotation_property(text: str) -> str:
    """A `file=` or `title=` value of a GitHub workflow command."""
    return annotation_message(text).replace(":", "%3A").replace(",", "%2C")
