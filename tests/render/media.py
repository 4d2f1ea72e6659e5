"""A result as each medium shows it, and as a reader sees that."""

import io
from html.parser import HTMLParser
from xml.etree import ElementTree

from markdown_it import MarkdownIt
from rich.console import Console

from syncbench._render import html, terminal
from syncbench._render.blocks import plain
from syncbench._render.markdown import markdown
from syncbench._render.plots import plots
from syncbench._render.subjects import subjects
from syncbench._render.view import view


def verdict(result):
    return plain(view(result).verdict)


def printed(result, top=None, **console_options):
    console = Console(file=io.StringIO(), **{"width": 80, "force_terminal": False} | console_options)
    terminal.show(view(result), console, top=top)
    return console.file.getvalue()


def lines(result):
    """The piped report, with single spaces between columns and each detail on its own."""
    return [" ".join(line.split()) for line in printed(result).replace(" · ", "\n").splitlines()]


class Page(HTMLParser):
    """The tags of some HTML, its text, the part of that outside code, and the rows of its tables."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.rows, self._text, self._prose, self._open = [], [], [], [], []
        self.feed(source)
        self.text, self.prose = "".join(self._text), "".join(self._prose)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
        if tag not in ("br", "img", "meta", "link"):
            self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        self._text.append(data)
        if "code" not in self._open:
            self._prose.append(data)
        if {"td", "th"} & set(self._open):
            self.rows[-1][-1] += data


def from_markdown(source):
    return Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source))


def markdown_page(result):
    return from_markdown(markdown(result))


def html_page(result):
    shown = view(result)
    return Page(html.render(shown, [[] for _ in shown.sections]))


def drawn(of):
    return {plot.name: plot for group in plots(subjects(of)) for plot in group}


def texts(plot):
    root = ElementTree.fromstring(plot.svg)
    return [text.text.strip() for text in root.iter("{http://www.w3.org/2000/svg}text")]
