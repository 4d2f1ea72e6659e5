"""How a site is described, wherever it is listed."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from syncbench._advice import ADVICE, topic
from syncbench._diff.diff import has_steps
from syncbench._events import Location
from syncbench._record.result import PHASES, Phase, Run, Saving, Site
from syncbench._render.blocks import Block, Bullets, Cell, Code, Line, Row, Strong, joined, prose
from syncbench._text.units import clipped, listed, number

_LONGEST_STATEMENT = 240
_MOST_LISTED = 10
_FAMILIAR_NAMES: dict[str | None, str] = {"aten::_local_scalar_dense": "item()"}


def phase_name(phase: Phase, step: str) -> str:
    return {"setup": "set-up", "first": f"first {step}"}.get(phase, phase)


def place(location: Location) -> Code:
    return Code(f"{location.file}:{location.line}")


def source(statement: str) -> Line:
    return [Code(clipped(statement, _LONGEST_STATEMENT))] if statement else []


def reference(role: str, location: Location) -> Line:
    return joined(": ", [[f"{role} ", place(location)], source(location.statement)])


def site_row(sites: Sequence[Site], cells: Sequence[Cell], more: Iterable[Line] = ()) -> Row:
    """A row for the sites of one statement, named after the busiest."""
    site = max(sites, key=lambda site: site.count)
    reasons = _distinct(sites, lambda site: site.allowed)
    details: list[Line] = [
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
    line: list[Line] = [[listed(_distinct(sites, lambda site: site.kind)).replace("unknown", "unknown kind")]]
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


def _callers(sites: Sequence[Site]) -> Line:
    callers = dict.fromkeys(
        site.caller
        for site in sites
        if site.caller and (site.caller.file, site.caller.line) != (site.file, site.line)
    )
    if len(callers) < 2:
        return [piece for caller in callers for piece in reference("called from", caller)]
    places = [[place(caller)] for caller in list(callers)[:4]]
    rest = len(callers) - len(places)
    return ["called from ", *joined(", ", places), f" and {rest} more" * bool(rest)]


def rhythm(run: Run, sites: Sequence[Site], step: str) -> Line:
    """When they fire, unless that is simply in every step."""
    if not has_steps(run):
        return []
    if any(site.by_step for site in sites):
        return [_by_traced_step(sites)]
    counts = sum((Counter(site.phases) for site in sites), Counter[Phase]())
    if not counts or ("steady" in counts and counts.keys() <= {"first", "steady"}):
        return []
    when: dict[Phase, str] = {
        "setup": "in set-up",
        "first": f"in the first {step}",
        "steady": "steady",
        "periodic": f"periodic ({periodic_steps(sites, step)})".removesuffix(" ()"),
        "teardown": "in teardown",
    }
    return [", ".join(f"{number(counts[phase])} {when[phase]}" for phase in PHASES if phase in counts)]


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
    if heir := saving.moves_to:
        heir = "a later sync at the same place" if heir == label else heir
        lines.append(["if removed, the wait moves to ", heir if heir.startswith("a ") else Code(heir)])
    if saving.doubt:
        lines.append(
            [Strong("doubtful saving", "warning"), f": {saving.doubt}" * (saving.doubt != doubt_said)]
        )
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
    is_general, has_others = name == kind, len({site.label for site in sites}) > 1
    which: Line = [] if is_general else [" at ", Code(sites[0].label), " and others" * has_others]
    return [Strong(kind), *which, ": ", *prose(ADVICE[name])]
