"""How numbers are spelled, in every medium."""

from collections.abc import Sequence


def number(value: float) -> str:
    """Whole numbers in full, and others to three digits."""
    return f"{value:,.0f}" if abs(value) >= 100 or value % 1 == 0 else f"{value:.3g}"


def time_unit(us: float) -> tuple[str, float]:
    """The unit that suits a duration, and the microseconds in it."""
    if abs(us) >= 999_500:
        return "s", 1e6
    return ("ms", 1e3) if abs(us) >= 999.5 else ("µs", 1.0)


def duration(us: float) -> str:
    unit, size = time_unit(us)
    return f"{number(round(us, 1) / size + 0.0)} {unit}"  # adding zero turns -0 into 0


def counted(count: float, noun: str) -> str:
    """As in "1 sync" and "2 micro-batches"."""
    ending = "" if count == 1 else "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{number(count)} {noun}{ending}"


def listed(words: Sequence[str], most: int = 8) -> str:
    """As in "a, b and c", or "a, b and 7 more"."""
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
