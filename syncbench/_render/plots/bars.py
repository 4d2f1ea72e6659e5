"""Bar charts: syncs and times by variant, by loop and by site."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from syncbench._diff.diff import has_steps, per_step
from syncbench._record.result import Run, Site
from syncbench._render import origin
from syncbench._render.blocks import plain
from syncbench._render.plots import style
from syncbench._render.plots.sketch import Sketch, text_width
from syncbench._render.plots.style import BLUE, EDGE, GREY, ORANGE, VERMILION, WIDTH
from syncbench._render.subjects import Subject, blocked_per_step_us, by_cost, saved_us, side_name
from syncbench._render.view import checks
from syncbench._text.units import counted, duration, number, time_unit

MOST_GROUPS = 12
_BAR, _NAME, _SPACE, _CAPTION_GAP = 0.2, 0.22, 0.08, 0.06  # in inches

Bar = tuple[float | None, str]
"""Its length, or None if that is not known, and its caption."""


@dataclass(frozen=True)
class Group:
    """A name above one bar for each series."""

    name: str
    bars: Sequence[Bar]


def syncs_by_variant(subject: Subject) -> Sketch | None:
    groups = []
    for run in subject.runs:
        syncs = None if run.partial else per_step(run, run.sites)
        has_faults = run.partial or run.races or not all(check.passed for check in run.checks)
        remark = f"({plain(checks.tally(run) or [])})" if has_faults else ""
        groups.append(
            Group(run.variant, [(syncs, f"{'' if syncs is None else number(syncs)} {remark}".strip())])
        )
    what = f"syncs per {subject.step}"
    where_from = origin.of_figures(subject.runs, times=False)
    return _chart(f"{subject.name}: {what}", where_from, groups, {what: BLUE}, what, whole=True)


def times_by_variant(subject: Subject) -> Sketch | None:
    timed = {side_name(run): (run.times.call_us, run.times.step_us) for run in subject.runs if run.times}
    if not any(call_us is not None for call_us, _ in timed.values()):
        return None
    unit, size = time_unit(max(us or 0 for pair in timed.values() for us in pair))
    groups = [Group(name, [time_bar(us, size) for us in pair]) for name, pair in timed.items()]
    series = {"per call: the host is held": ORANGE, f"per {subject.step}: with the device's work": BLUE}
    title = f"{subject.name}: time per call and per {subject.step}"
    return _chart(title, f"times {origin.of_times(subject.runs)}", groups, series, f"time ({unit})")


def cost_by_site(subject: Subject) -> Sketch | None:
    run = subject.runs[0]
    sites = [site for site in by_cost(run) if site.blocked_us is not None or site.saving]
    if not sites:
        return None
    pairs = [(blocked_per_step_us(run, s.blocked_us), saved_us(s.saving)) for s in sites]
    unit, size = time_unit(max(us or 0 for pair in pairs[:MOST_GROUPS] for us in pair))
    groups = [
        Group(site_name(site), [time_bar(blocked, size), time_bar(saved, size, _caveat(site))])
        for site, (blocked, saved) in zip(sites[:MOST_GROUPS], pairs, strict=False)
    ]
    where_from = f"times {origin.of_times([run])}; {origin.SAVING}"
    if len(sites) > MOST_GROUPS:
        where_from += f"; the first {MOST_GROUPS} of {counted(len(sites), 'site')}"
    series = {"host blocked": VERMILION, "saved if removed": BLUE}
    each = f" per {subject.step}" * has_steps(run) + ", mean of the ranks" * (len(run.ranks) > 1)
    title = f"{_name(subject, run)}: time blocked and time saved"
    return _chart(title, where_from, groups, series, f"time{each} ({unit})")


def _name(subject: Subject, run: Run) -> str:
    return f"{subject.name}, {run.variant}" if len(subject.runs) > 1 else subject.name


def _caveat(site: Site) -> str:
    saving = site.saving
    remarks = filter(
        None, [saving.moves_to and "the wait moves", saving.doubt and "doubtful"] if saving else []
    )
    return f" ({'; '.join(remarks)})".removesuffix(" ()")


def site_name(site: Site, status: str = "") -> str:
    name = f"{status}: " * bool(status) + style.place_label(site.label, 70)
    return " · ".join(filter(None, [name, site.statement or (site.file and site.function)]))


def count_bar(count: float | None) -> Bar:
    return (None, "not known") if count is None else (count, number(count))


def time_bar(us: float | None, size: float, remark: str = "") -> Bar:
    return (None, "not known") if us is None else (us / size, duration(us) + remark)


def _chart(
    title: str,
    where_from: str,
    groups: Sequence[Group],
    series: Mapping[str, str],
    axis: str,
    whole: bool = False,
) -> Sketch | None:
    """None if there is no figure to draw."""
    if all(length is None for group in groups for length, _ in group.bars):
        return None
    page = Sketch(title, where_from)
    if len(series) > 1:
        page.key(series)
    add_bars(page, groups, list(series.values()), axis, whole=whole)
    return page


def add_bars(
    page: Sketch,
    groups: Sequence[Group],
    colours: Sequence[str],
    axis: str,
    *,
    whole: bool,
    least_end: float = 0,
) -> None:
    """Bars to one scale, which leaves room for each one's caption."""
    width = WIDTH - 2 * EDGE - 0.1

    def end_for(length: float | None, caption: str) -> float:
        room = 1 - (text_width(style.label(caption), 9) + _CAPTION_GAP) / width
        return (length or 0) / max(room, 0.3)

    end = max((end_for(*bar) for group in groups for bar in group.bars), default=0)
    end = max(end, least_end) if end > 1e-12 else 1
    for group in groups:
        if group.name:
            page.bottom += _NAME
            page.text(EDGE, page.bottom - 0.06, style.label(group.name, 100), 9.5)
        for (length, caption), colour in zip(group.bars, colours, strict=True):
            inches = width * max(length or 0, 0) / end
            page.box(EDGE, page.bottom, inches, _BAR * 0.9, colour)
            page.text(EDGE + inches + _CAPTION_GAP, page.bottom + _BAR * 0.68, style.label(caption), 9, GREY)
            page.bottom += _BAR
        page.bottom += _SPACE
    page.axis(EDGE, width, end, axis, whole=whole and end >= 1)
