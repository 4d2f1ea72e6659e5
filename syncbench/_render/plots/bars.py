"""Bar charts: syncs and times by variant, and by site."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from syncbench._diff.diff import Change, has_steps, per_step
from syncbench._record.result import Run, Site
from syncbench._render import origin
from syncbench._render.blocks import plain
from syncbench._render.plots import canvas
from syncbench._render.plots.canvas import BLUE, EDGE, GREY, ORANGE, VERMILION, WIDTH, Canvas
from syncbench._render.subjects import Subject, blocked_per_step_us, by_cost, saved_us, side_name
from syncbench._render.view import checks
from syncbench._text.units import counted, duration, number, time_unit

_MOST_GROUPS = 12
_BAR, _NAME, _SPACE = 0.2, 0.22, 0.1  # heights, in inches


@dataclass(frozen=True)
class _Group:
    """A name above one bar for each series. A bar is its length, or None if unknown, and its caption."""

    name: str
    bars: Sequence[tuple[float | None, str]]


def syncs_by_variant(subject: Subject) -> Canvas | None:
    groups = []
    for run in subject.runs:
        syncs = None if run.partial else per_step(run, run.sites)
        has_faults = run.partial or run.races or not all(check.passed for check in run.checks)
        remark = f"({plain(checks.tally(run) or [])})" if has_faults else ""
        groups.append(
            _Group(run.variant, [(syncs, f"{'' if syncs is None else number(syncs)} {remark}".strip())])
        )
    what = f"syncs per {subject.step}"
    where_from = origin.of_figures(subject.runs, times=False)
    return _chart(f"{subject.name}: {what}", where_from, groups, {what: BLUE}, what, whole=True)


def times_by_variant(subject: Subject) -> Canvas | None:
    timed = {side_name(run): (run.times.call_us, run.times.step_us) for run in subject.runs if run.times}
    if not any(call_us is not None for call_us, _ in timed.values()):
        return None
    unit, size = time_unit(max(us or 0 for pair in timed.values() for us in pair))
    groups = [_Group(name, [_time_bar(us, size) for us in pair]) for name, pair in timed.items()]
    series = {"per call: the host is held": ORANGE, f"per {subject.step}: with the device's work": BLUE}
    title = f"{subject.name}: time per call and per {subject.step}"
    return _chart(title, f"times {origin.of_times(subject.runs)}", groups, series, f"time ({unit})")


def syncs_by_site(subject: Subject) -> Canvas | None:
    [run] = subject.runs
    sites = sorted(run.sites, key=lambda site: (-site.per_step, -site.count))

    def caption(site: Site) -> str:
        return number(site.count) + f" ({number(site.per_step)} per {subject.step})" * (
            site.per_step > 0 and run.steps > 1
        )

    groups = [_Group(_site_name(site), [(site.count, caption(site))]) for site in sites[:_MOST_GROUPS]]
    if rest := sites[_MOST_GROUPS:]:
        total = sum(site.count for site in rest)
        groups.append(_Group(counted(len(rest), "other site"), [(total, number(total))]))
    title = f"{subject.name}: {counted(run.syncs, 'sync')}, by site"
    return _chart(
        title, origin.of_figures([run], times=False), groups, {"syncs": BLUE}, "syncs in all", whole=True
    )


def changes_by_site(subject: Subject) -> Canvas:
    change = subject.diff

    def group(name: str, changes: Sequence[Change]) -> _Group:
        before = sum(change.size(one.before) for one in changes)
        after = sum(change.size(one.after) for one in changes)
        return _Group(name, [(before, number(before)), (after, number(after))])

    shown, rest = change.changes[:_MOST_GROUPS], change.changes[_MOST_GROUPS:]
    groups = [group(_site_name(one.site, "" if one.status == "same" else one.status), [one]) for one in shown]
    if rest or not shown:
        groups.append(group(counted(len(rest), "other site") if rest else "no syncs on either side", rest))
    what = f"syncs per {subject.step}" if change.by_step else "syncs"
    totals = f"{number(change.size(change.before))} before, {number(change.size(change.after))} after"
    before, after = (side_name(run) for run in (subject.runs[0], subject.runs[-1]))
    series = {before: VERMILION, after if after != before else f"{after} (second)": BLUE}
    where_from = origin.of_figures(subject.runs, times=False) + "; partial" * any(
        r.partial for r in subject.runs
    )
    return _drawn(f"{what.capitalize()} by site: {totals}", where_from, groups, series, what, whole=True)


def cost_by_site(subject: Subject) -> Canvas | None:
    run = subject.runs[0]
    sites = [site for site in by_cost(run) if site.blocked_us is not None or site.saving]
    if not sites:
        return None
    pairs = [(blocked_per_step_us(run, s.blocked_us), saved_us(s.saving)) for s in sites]
    unit, size = time_unit(max(us or 0 for pair in pairs[:_MOST_GROUPS] for us in pair))
    groups = [
        _Group(_site_name(site), [_time_bar(blocked, size), _time_bar(saved, size, _caveat(site))])
        for site, (blocked, saved) in zip(sites[:_MOST_GROUPS], pairs, strict=False)
    ]
    where_from = f"times {origin.of_times([run])}; {origin.SAVING}"
    if len(sites) > _MOST_GROUPS:
        where_from += f"; the first {_MOST_GROUPS} of {number(len(sites))} sites"
    series = {"host blocked": VERMILION, "saved if removed": BLUE}
    each = f" per {subject.step}" * has_steps(run) + ", mean of the ranks" * (len(run.ranks) > 1)
    return _chart(
        f"{_name(subject, run)}: time blocked and time saved",
        where_from,
        groups,
        series,
        f"time{each} ({unit})",
    )


def _name(subject: Subject, run: Run) -> str:
    return f"{subject.name}, {run.variant}" if len(subject.runs) > 1 else subject.name


def _caveat(site: Site) -> str:
    saving = site.saving
    remarks = ["the wait moves"] * bool(saving and saving.moves_to) + ["doubtful"] * bool(
        saving and saving.doubt
    )
    return f" ({'; '.join(remarks)})" if remarks else ""


def _site_name(site: Site, status: str = "") -> str:
    name = f"{status}: " * bool(status) + canvas.place_label(site.label, 70)
    return " · ".join(filter(None, [name, site.statement or (site.file and site.function)]))


def _time_bar(us: float | None, size: float, remark: str = "") -> tuple[float | None, str]:
    return (None, "not known") if us is None else (us / size, duration(us) + remark)


def _chart(
    title: str,
    where_from: str,
    groups: Sequence[_Group],
    series: dict[str, str],
    axis: str,
    whole: bool = False,
) -> Canvas | None:
    """None if there is no figure to draw."""
    is_empty = all(length is None for group in groups for length, _ in group.bars)
    return None if is_empty else _drawn(title, where_from, groups, series, axis, whole)


def _drawn(
    title: str, where_from: str, groups: Sequence[_Group], series: dict[str, str], axis: str, whole: bool
) -> Canvas:
    key_height = 0.3 if len(series) > 1 else 0
    pitch = _NAME + _BAR * len(series) + _SPACE
    height, width = pitch * len(groups), WIDTH - 2 * EDGE - 0.1
    page = Canvas(title, where_from, key_height + height + 0.6)
    axes = page.axes(EDGE + 0.05, key_height, width, height)
    shapes, colours = [], []
    end = 0.0
    for row, group in enumerate(groups):
        page.text(
            EDGE + 0.05, key_height + row * pitch + _NAME - 0.06, canvas.label(group.name, 100), size=9.5
        )
        for index, ((length, caption), colour) in enumerate(zip(group.bars, series.values(), strict=True)):
            top, length = row * pitch + _NAME + index * _BAR, max(length or 0, 0)
            bottom = top + _BAR * 0.9
            shapes.append([(0, top), (length, top), (length, bottom), (0, bottom)])
            colours.append(colour)
            caption = canvas.SPACE + canvas.label(caption)
            axes.text(length, (top + bottom) / 2, caption, va="center_baseline", size=9, color=GREY)
            end = max(end, length / max(1 - len(caption) * canvas.CHARACTER / width, 0.3))
    # The outline leaves a sliver of colour where a bar has no length.
    axes.add_collection(PolyCollection(shapes, color=colours, linewidth=1, clip_on=False), autolim=False)
    axes.set(xlim=(0, end or 1), ylim=(height, 0), xlabel=axis, yticks=[])
    axes.spines["left"].set_visible(False)
    canvas.number_ticks(axes.xaxis, whole=whole and end >= 1)
    if key_height:
        patches = [Patch(color=colour) for colour in series.values()]
        page.legend(patches, [canvas.label(name, 48) for name in series], EDGE + 0.05, 0.02, len(series))
    return page
