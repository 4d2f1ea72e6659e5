"""How a site is described, wherever it is listed."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from syncbench._record.events import Location
from syncbench._record.result import PHASES, Phase, Run, Saving, Site
from syncbench._record.steps import LISTED_STEPS
from syncbench._render.advice import ADVICE, topic
from syncbench._render.blocks import Block, Bullets, Cell, Code, Line, Row, Strong, joined
from syncbench._render.units import clipped, listed, number

_LONGEST_STATEMENT = 240


def phase_name(phase: Phase, step: str) -> str:
    return {"setup": "set-up", "first": f"first {step}"}.get(phase, phase)


def place(location: Location) -> Code:
    return Code(f"{location.file}:{location.line}")


def source(statement: str) -> Line:
    return [Code(clipped(statement, _LONGEST_STATEMENT))] if statement else []


def site_row(sites: Sequence[Site], cells: Sequence[Cell], more: Iterable[Line] = ()) -> Row:
    """A row for the sites of one statement, named after the busiest."""
    site = max(sites, key=lambda site: site.count)
    reasons = _distinct(sites, lambda site: site.allowed)
    details = [
        source(site.statement),
        _cause(sites, site),
        _callers(sites),
        [Strong("allowed"), f": {'; '.join(reasons)}"] if reasons else [],
        *more,
    ]
    stack = [joined(" ", [[place(at)], [f"in {at.function}"], source(at.statement)]) for at in site.stack]
    return Row([[Code(site.label)], *cells], [line for line in details if line], stack)


def _distinct(sites: Sequence[Site], part: Callable[[Site], str | None]) -> list[str]:
    return list(dict.fromkeys(text for site in sites if (text := part(site))))


def _cause(sites: Sequence[Site], busiest: Site) -> Line:
    line: list[Line] = [[listed(_distinct(sites, lambda site: site.kind))]]
    if busiest.file:  # otherwise the operator and the annotation are already its name
        if operators := _distinct(sites, lambda site: site.op):
            line.append(["by ", *joined(", ", [[Code(operator)] for operator in operators])])
        if busiest.function and busiest.function != "<module>":
            line.append(["in ", Code(busiest.function)])
        if busiest.annotation:
            line.append(["under ", Code(busiest.annotation)])
    if any(site.in_backward for site in sites):
        line.append(["during backward"])
    return joined(" ", line)


def _callers(sites: Sequence[Site]) -> Line:
    callers = dict.fromkeys(
        site.caller
        for site in sites
        if site.caller and (site.caller.file, site.caller.line) != (site.file, site.line)
    )
    if not callers:
        return []
    shown = [[place(caller)] for caller in list(callers)[:4]]
    rest = f" and {len(callers) - len(shown)} more" if len(callers) > len(shown) else ""
    statement = source(next(iter(callers)).statement) if len(callers) == 1 else []
    return joined(" ", [["called from ", *joined(", ", shown), rest], statement])


def rhythm(sites: Sequence[Site], step: str) -> Line:
    """When they fire, unless that is simply in every step."""
    counts = sum((Counter(site.phases) for site in sites), Counter[Phase]())
    if not counts or ("steady" in counts and counts.keys() <= {"first", "steady"}):
        return []
    periodic_steps = sorted({index for site in sites for index in site.periodic_steps})
    parts = []
    for phase in (phase for phase in PHASES if phase in counts):
        part = f"{number(counts[phase])} {'' if phase in ('steady', 'periodic') else 'in '}"
        part += f"the first {step}" if phase == "first" else phase_name(phase, step)
        parts.append(part + (f" ({at_steps(periodic_steps, step)})" if phase == "periodic" else ""))
    return [", ".join(parts).removesuffix(" ()")]


def at_steps(indices: Sequence[int], step: str) -> str:
    if not indices:
        return ""
    shown = [str(index) for index in indices[:8]]
    is_cut = len(indices) > len(shown) or len(indices) >= LISTED_STEPS
    return f"at {step}{'s' * (len(indices) > 1)} " + (", ".join([*shown, "…"]) if is_cut else listed(shown))


def rank_split(run: Run, site: Site) -> Line:
    """Which ranks sync how often, if they differ."""
    ranks_by_count: dict[int, list[str]] = {}
    for rank in run.ranks if site.ranks else []:
        ranks_by_count.setdefault(site.ranks.get(rank.rank, 0), []).append(str(rank.rank))
    if len(ranks_by_count) < 2:
        return []
    groups = [f"{number(n)} on rank{'s' * (len(r) > 1)} {listed(r)}" for n, r in ranks_by_count.items()]
    return [Strong("ranks differ", "warning"), f": {listed(groups)}"]


def saving_caveats(saving: Saving | None) -> list[Line]:
    lines: list[Line] = []
    if saving and saving.moves_to:
        lines.append(["without it, the wait would only move to ", Code(saving.moves_to)])
    if saving and saving.doubt:
        lines.append([Strong("doubtful saving", "warning"), f": {saving.doubt}"])
    return lines


def advice_for(sites: Iterable[Site]) -> list[Block]:
    by_topic: dict[str, list[Site]] = {}
    for site in sites:
        if not site.allowed:
            by_topic.setdefault(topic(site), []).append(site)
    items = [_advice_line(name, group) for name, group in by_topic.items()]
    return [Bullets("Why they wait, and how to avoid it", items, folded=True)] if items else []


def _advice_line(name: str, sites: Sequence[Site]) -> Line:
    kind = sites[0].kind
    is_general = name == kind
    which: Line = [] if is_general else [" at ", Code(sites[0].label), " and others" * (len(sites) > 1)]
    words = [Code(text) if index % 2 else text for index, text in enumerate(ADVICE[name].split("`"))]
    return [Strong(kind), *which, ": ", *words]
