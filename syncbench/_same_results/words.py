"""Lining up two texts: line with line, and word with word."""

import difflib
import re
from collections.abc import Iterator, Sequence

_WORD = re.compile(r"""\d+:\d\d(?::\d\d)?(?:[.,]\d+)?|[^\s=,;:|()\[\]{}<>"']+|\S""")
"""A time of day stays whole."""
_RULE = re.compile(r"([^\w\s])\1{2,}")
_QUANTITY = re.compile(
    r"([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,4})?|nan$|inf$|infinity$))([^\d]*)", re.IGNORECASE
)
_DECIMAL = re.compile(r"(?<![\d.])\d+\.\d+")
_LONGEST_NUMBER = 60
_MOST_SEARCHED = 4_000_000
"""Pairs of items. The search for the best alignment is quadratic."""


def words_of(text: str) -> list[str]:
    """Without the layout: the spaces, and the length of a table's rules."""
    return _WORD.findall(_RULE.sub(r"\1\1\1", text))


def quantity_in(word: str) -> tuple[float | int, str] | None:
    """Its number, and the unit behind that."""
    if len(word) > _LONGEST_NUMBER or not (match := _QUANTITY.fullmatch(word)):
        return None
    return int(match[1]) if match[1].lstrip("+-").isdigit() else float(match[1]), match[2]


def number_in(word: str) -> float | int | None:
    quantity = quantity_in(word)
    return quantity[0] if quantity and not quantity[1] else None


def last_place(word: str) -> float:
    """What one in the last decimal of a printed number is worth. 0 if it has no decimals."""
    match = re.match(r"[-+]?\d*\.(\d+)(?:e([-+]?\d{1,2}))?", word, re.IGNORECASE)
    return 10.0 ** (int(match[2] or 0) - len(match[1])) if match else 0.0


def keeps_its_measures(before: str, again: str, after: str) -> bool:
    """For a name that is new in every run. Its time must not excuse the `0.95` in `0510_acc0.95`."""
    old, repeated, new = (set(_DECIMAL.findall(text)) for text in (before, again, after))
    return old & repeated <= new


def template_of(line: str) -> str:
    """What the lines of one `print` have in common."""
    return " ".join("#" if re.search(r"\d", word) else word for word in words_of(line))


def stretches(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[range, range]]:
    """Both, cut into stretches that belong together. Where two are equally long, so do their items."""
    if len(old) == len(new) or len(old) * len(new) > _MOST_SEARCHED:
        shared = min(len(old), len(new))
        yield range(shared), range(shared)
        yield range(shared, len(old)), range(shared, len(new))
    else:
        for _, *ends in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
            yield range(*ends[:2]), range(*ends[2:])


def stretches_of_lines(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[range, range]]:
    """By their steps first, since a program that logs by the clock logs others when that runs fast."""

    def with_steps(lines: Sequence[str]) -> list[str]:
        return [" ".join([template_of(line), *filter(str.isdigit, words_of(line))]) for line in lines]

    for olds, news in stretches(with_steps(old), with_steps(new)):
        templates = [template_of(old[i]) for i in olds], [template_of(new[i]) for i in news]
        for some, others in stretches(*templates):
            yield olds[some.start : some.stop], news[others.start : others.stop]


def in_any_order(lines: Sequence[str]) -> list[int]:
    """Their indices, in an order that does not depend on which of several processes wrote first."""

    def key(index: int) -> tuple[str, list[str], list[str]]:
        numbers = [word for word in words_of(lines[index]) if not re.search(r"\d[-:]\d", word)]  # no dates
        ranks_and_steps = [word for word in numbers if re.search(r"(?<![\d.])\d{1,4}$", word)]
        return template_of(lines[index]), ranks_and_steps, numbers

    return sorted(range(len(lines)), key=key)
