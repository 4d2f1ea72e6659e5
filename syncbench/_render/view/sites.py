"""How a site is described, wherever it is listed."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from syncbench._advice import call_paths
from syncbench._diff.diff import has_steps
from syncbench._events import Excerpt, Location
from syncbench._record.result import PHASES, Phase, Run, Saving, Site
from syncbench._render.blocks import (
    Aside,
    Caller,
    Cell,
    Code,
    Line,
    Listing,
    Piece,
    Row,
    SiteFacts,
    Strong,
    joined,
)
from syncbench._render.view import frames, loops
from syncbench._text.stalls import WARM_UP
from syncbench._text.units import clipped, listed, number

_LONGEST_STATEMENT = 240
_MOST_LISTED = 5
_FAMILIAR_NAMES: dict[str | None, str] = {"aten::_local_scalar_dense": "item()", "aten::copy_": ""}
"""A plain copy needs no name beside "upload" or "download"."""


def place(location: Location) -> Code:
    return Code(f"{location.file}:{location.line}")


def source(statement: str) -> Line:
    return [Code(clipped(statement, _LONGEST_STATEMENT))] if statement else []


def reference(role: str, location: Location) -> Line:
    return joined(": ", [[f"{role} ", place(location)], source(location.statement)])


def site_row(
    sites: Sequence[Site],
    cells: Sequence[Cell],
    more: Iterable[Line] = (),
    *,
    may_fold: bool = False,
    size: int | None = None,
) -> Row:
    """A row for the sites of one statement, named after the busiest.

    With `may_fold`, a short report counts it among the set-up and checkpoint copies if it is one.
    `size` is what the table ranks as large, by default its syncs.
    """
    site = max(sites, key=lambda site: site.count)
    reasons = _distinct(sites, lambda site: site.allowed)
    details: list[Line] = [
        source(site.statement),
        Aside(_cause(sites, site)) if site.statement else _cause(sites, site),
        _way(sites),
        _marks(sites),
        [Strong("allowed"), f": {'; '.join(reasons)}"] if reasons else [],
        *more,
    ]
    facts = SiteFacts(
        labels=_distinct(sites, lambda site: site.label),
        owner=frames.library(site) or site.file or "",
        group=_group(site),
        caller=_caller(sites),
        is_routine=may_fold and all(frames.is_routine(site) for site in sites),
        size=0 if all(map(frames.moves_weights, sites)) else size or sum(site.count for site in sites),
        listings=_listings(site),
        stacks=[(count, [_frame(at) for at in stack]) for stack, count in call_paths(site) if stack],
    )
    return Row([[Code(site.label)], *cells], [line for line in details if line], facts)


def _frame(at: Location) -> Line:
    return joined(" ", [[place(at)], [f"in {at.function}"], source(at.statement)])


def _group(site: Site) -> tuple[Piece, ...]:
    if package := frames.library(site):
        return (Strong(package),)
    if site.file and site.function and site.function != "<module>":
        return Strong(site.function), " in ", Code(site.file)
    return (Strong(site.file),) if site.file else ()


def _listings(site: Site) -> list[Listing]:
    """The site in its source, and the user's line in theirs."""
    shown: list[tuple[str | None, int | None, Excerpt | None]] = [(site.file, site.line, site.excerpt)]
    if caller := frames.users_line(site):
        shown.append((caller.file, caller.line, caller.excerpt))
    return [Listing(file, at.first_line, at.lines, line) for file, line, at in shown if file and line and at]


def _way(sites: Sequence[Site]) -> Line:
    """The library's frames that explain the syncs, with their shares unless one explains nearly all."""
    found, total = frames.explanations(sites), sum(site.count for site in sites)
    ways: list[Line] = [
        [
            Code(f"{frame.file.rpartition('/')[2]}:{frame.line}"),
            " in ",
            Code(frame.function),
            f" ({count / max(total, 1):.0%})" * (count < 0.9 * total),
        ]
        for frame, count in found
    ]
    return ["via ", *joined(" and ", ways)] if ways else []


def _marks(sites: Sequence[Site]) -> Line:
    marks = {
        "breaks the compiled graph": any(site.breaks_graph for site in sites),
        "ran eagerly": any(site.ran_eagerly for site in sites),
        "reads an invented value": any(site.reads_invented for site in sites),
    }
    return joined(", ", [[Strong(words, "warning")] for words, holds in marks.items() if holds])


def _distinct(sites: Sequence[Site], part: Callable[[Site], str | None]) -> list[str]:
    return list(dict.fromkeys(text for site in sites if (text := part(site))))


def _cause(sites: Sequence[Site], busiest: Site) -> Line:
    kinds = _distinct(sites, lambda site: "warm-up" if site.op in WARM_UP else site.kind)
    line: list[Line] = [[listed(kinds).replace("unknown", "unknown kind")]]
    if busiest.file:  # otherwise the operator and the annotation are already its name
        if operators := _distinct(sites, lambda site: _FAMILIAR_NAMES.get(site.op, site.op)):
            line.append(["by ", *joined(", ", [[Code(operator)] for operator in operators])])
        if busiest.function and busiest.function != "<module>":
            line.append(["in ", Code(busiest.function)])
        if busiest.annotation:
            line.append(["under ", Code(busiest.annotation)])
    if any(site.in_backward for site in sites):
        line.append(["during backward"])
    return joined(" ", line)


def _caller(sites: Sequence[Site]) -> Caller | None:
    callers = list(dict.fromkeys(filter(None, map(frames.users_line, sites))))
    if not callers:
        return None
    places = joined(", ", [[place(caller)] for caller in callers[:4]])
    more = f" and {len(callers) - 4} more" * (len(callers) > 4)
    statement = source(callers[0].statement) if len(callers) == 1 else []
    return Caller(("called from ", *places, more), tuple(statement))


def rhythm(run: Run, sites: Sequence[Site], step: str) -> Line:
    """When they fire, unless that is simply in every step."""
    if not any(site.per_step for site in sites) and (paces := loops.paces(run, sites)):
        return paces
    if not has_steps(run):
        return []
    if any(site.by_step for site in sites):
        return [_by_traced_step(sites)]
    counts = sum((Counter(site.phases) for site in sites), Counter[Phase]())
    is_steady = "steady" in counts
    if is_steady:
        del counts["steady"], counts["first"]
    if not counts:
        return []
    when: dict[Phase, str] = {
        "setup": "in set-up",
        "first": f"in the first {step}",
        "periodic": f"periodic ({periodic_steps(sites, step)})".removesuffix(" ()"),
        "teardown": "in teardown",
    }
    text = ", ".join(f"{number(counts[phase])} {when[phase]}" for phase in PHASES if phase in counts)
    return Aside([f"also {text}"]) if is_steady else [text]


def periodic_steps(sites: Sequence[Site], step: str) -> str:
    return at_steps(sorted({index for site in sites for index in site.periodic_steps}), step)


def at_steps(indices: Sequence[int], step: str) -> str:
    return f"at {_steps(indices, step)}" if indices else ""


def _by_traced_step(sites: Sequence[Site]) -> str:
    steps_by_count: dict[int, list[int]] = {}
    for index, count in sorted(sum((Counter(site.by_step) for site in sites), Counter[int]()).items()):
        steps_by_count.setdefault(count, []).append(index)
    parts = [
        f"{number(n)} in {'each of ' * (len(at) > 1)}{_steps(at, 'step')}" for n, at in steps_by_count.items()
    ]
    return "; ".join(parts[:_MOST_LISTED] + ["…"] * (len(parts) > _MOST_LISTED))


def _steps(indices: Sequence[int], step: str) -> str:
    """The record keeps only the first steps of a long run, so the rest are not counted here."""
    shown = [str(index) for index in indices[:_MOST_LISTED]]
    spelled = ", ".join([*shown, "…"]) if len(indices) > len(shown) else listed(shown, _MOST_LISTED)
    return f"{step}{'s' * (len(indices) > 1)} {spelled}"


def site_caveats(run: Run, site: Site) -> list[Line]:
    """Those of a site's saving, without the reason for a doubt that the whole run's saving gives."""
    said = run.saving.doubt if run.saving and run.source == "trace" else None
    return saving_caveats(site.saving, site.label, said) if site.saving else []


def saving_caveats(saving: Saving, label: str = "", doubt_said: str | None = None) -> list[Line]:
    lines: list[Line] = []
    if successor := saving.moves_to:
        name: Piece = Code(successor) if saving.moves_to_site else successor
        lines.append(
            [
                "if removed, the wait moves to ",
                "a later sync at the same place" if successor == label else name,
            ]
        )
    if saving.doubt:
        lines.append(
            [Strong("doubtful saving", "warning"), f": {saving.doubt}" * (saving.doubt != doubt_said)]
        )
    return lines
