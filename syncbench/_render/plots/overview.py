"""Syncs by loop and by site, of one run or of both sides of a change.

Totals would fill it with the loading of the model, so set-up copies and unchanged sites get no bar.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from syncbench._diff.diff import per_step
from syncbench._record.result import Site, SourceLoop
from syncbench._render import origin
from syncbench._render.blocks import plain
from syncbench._render.plots.bars import MOST_GROUPS, Group, add_bars, count_bar, site_name
from syncbench._render.plots.sketch import Sketch
from syncbench._render.plots.style import BLUE, GREY, VERMILION, label
from syncbench._render.subjects import Subject, side_name
from syncbench._render.view import frames, loops, ranking
from syncbench._render.view.lead import lead
from syncbench._text.units import counted, number

_MOST_LOOPS = 4
_MOST_OCCASIONAL = 6


@dataclass(frozen=True)
class _Entry:
    """A site, with a figure for each side."""

    name: str
    per_step: Sequence[float]
    counts: Sequence[float]
    is_routine: bool
    is_news: bool = True


def of_run(subject: Subject) -> Sketch | None:
    [run] = subject.runs
    if not run.sites:
        return None
    typical = per_step(run, run.sites)
    if leading := loops.leading(run):
        claim, rest = loops.headline(run, leading)
        title = claim + plain(rest)
    else:
        title = f"{subject.name}: " + (
            f"{counted(typical, 'sync')} per {subject.step}" if typical else counted(run.syncs, "sync")
        )
    page = Sketch(title, f"{origin.of_figures([run], times=False)}; {number(run.syncs)} in all")
    others = [(at, [loops.per_pass(run, at)]) for at in loops.syncing(run) if not loops.keeps_step(run, at)]
    _add_loops(page, subject, [typical], others, [BLUE])
    by_name: dict[str, list[Site]] = {}
    for site in run.sites:
        by_name.setdefault(site_name(site), []).append(site)
    entries = [
        _Entry(name, [per_step(run, sites) or 0], [sum(s.count for s in sites)], _is_routine(subject, sites))
        for name, sites in by_name.items()
    ]
    entries.sort(key=lambda entry: (-entry.per_step[0], -entry.counts[0]))
    _add_sites(page, subject, entries, [BLUE])
    return page


def of_change(subject: Subject) -> Sketch:
    change, first = subject.diff, lead(subject)
    title = f"Syncs{first.unit}: {number(first.before)} before, {number(first.after)} after"
    totals = f"in all, {number(change.before.count)} before and {number(change.after.count)} after"
    remarks = [origin.of_figures(subject.runs, times=False), totals]
    remarks += [f"passes{plain(first.place)}"] * bool(first.place) + ["partial"] * any(
        r.partial for r in subject.runs
    )
    page, colours = Sketch(title, "; ".join(remarks)), [VERMILION, BLUE]
    before, after = (side_name(run) for run in (subject.runs[0], subject.runs[-1]))
    page.key(dict(zip([before, after if after != before else f"{after} (second)"], colours, strict=True)))
    others = [(one.loop, one.per_pass) for one in loops.changes(subject)]
    _add_loops(page, subject, [change.before.per_step, change.after.per_step], others, colours)
    entries = [
        _Entry(
            site_name(one.site, "" if one.status == "same" else one.status),
            [one.before.per_step or 0, one.after.per_step or 0],
            [one.before.count, one.after.count],
            one.status != "added" and _is_routine(subject, [*one.before.sites, *one.after.sites]),
            is_news=one.status != "same",
        )
        for one in change.changes
    ]
    _add_sites(page, subject, entries, colours)
    if not entries:
        page.line("No syncs on either side.")
    return page


def _is_routine(subject: Subject, sites: Sequence[Site]) -> bool:
    return all(map(ranking.has_loop, subject.runs)) and all(map(frames.is_routine, sites))


def _add_loops(
    page: Sketch,
    subject: Subject,
    typical: Sequence[float | None],
    others: Sequence[tuple[SourceLoop, Sequence[float | None]]],
    colours: Sequence[str],
) -> None:
    """With one loop, the title says it all."""
    if not others:
        return
    rows = [(f"each {subject.step}", typical)] * (None not in typical)
    for loop, per_pass in others[:_MOST_LOOPS]:
        rows.append((" · ".join(filter(None, [loop.label, loop.location.statement])), per_pass))
    groups = [
        Group(name, [(None, "no such loop") if n is None else count_bar(n) for n in figures])
        for name, figures in rows
    ]
    page.line(
        "Loops" + f" (the first {_MOST_LOOPS} of {len(others)})" * (len(others) > _MOST_LOOPS), 10, bold=True
    )
    add_bars(page, groups, colours, "syncs per pass", whole=True)


def _add_sites(page: Sketch, subject: Subject, entries: Sequence[_Entry], colours: Sequence[str]) -> None:
    any_news = any(entry.is_news for entry in entries)
    unchanged = [entry for entry in entries if any(entry.per_step) and any_news and not entry.is_news]
    steady = [entry for entry in entries if any(entry.per_step) and (entry.is_news or not any_news)]
    rest = [entry for entry in entries if not any(entry.per_step)]
    if steady:
        page.line(f"Sites in every {subject.step}", 10, bold=True)
        groups = _groups(steady, MOST_GROUPS, lambda entry: entry.per_step)
        add_bars(page, groups, colours, f"syncs per {subject.step}", whole=True)
    ordinary = [entry for entry in rest if not entry.is_routine]
    drawn = [entry for entry in ordinary if entry.is_news or not (steady or any_news)]
    if drawn:
        page.line("Other sites" if steady else "Sites", 10, bold=True)
        groups = _groups(drawn, _MOST_OCCASIONAL if steady else MOST_GROUPS, lambda entry: entry.counts)
        # On a scale of its own, a single sync would look as long as one in every step.
        busiest = max((count for entry in steady for count in entry.counts), default=0)
        add_bars(page, groups, colours, "syncs in all", whole=True, least_end=busiest)
    inside, outside = f"in the {subject.step}s", f"outside a typical {subject.step}"
    not_drawn = {
        ("set-up or checkpoint copy", "set-up and checkpoint copies"): [e for e in rest if e.is_routine],
        (f"unchanged sync {outside}", f"unchanged syncs {outside}"): [
            e for e in ordinary if (steady or any_news) and not e.is_news
        ],
        (f"unchanged sync {inside}", f"unchanged syncs {inside}"): unchanged,
    }
    for (one, several), left in not_drawn.items():
        if left:
            counts = " to ".join(dict.fromkeys(map(number, _sums(left, lambda entry: entry.counts))))
            what = one if counts == "1" else several
            page.line(label(f"Not drawn: {counts} {what}, at {counted(len(left), 'site')}."), 9, GREY)


def _groups(
    entries: Sequence[_Entry], most: int, figures: Callable[[_Entry], Sequence[float]]
) -> list[Group]:
    groups = [Group(entry.name, [count_bar(n) for n in figures(entry)]) for entry in entries[:most]]
    if rest := entries[most:]:
        groups.append(Group(counted(len(rest), "other site"), [count_bar(n) for n in _sums(rest, figures)]))
    return groups


def _sums(entries: Sequence[_Entry], figures: Callable[[_Entry], Sequence[float]]) -> list[float]:
    return [sum(side) for side in zip(*map(figures, entries), strict=True)]
