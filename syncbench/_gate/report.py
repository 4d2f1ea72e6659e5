"""What `check` shows, in the terminal and in the job summary alike."""

from collections.abc import Iterator

from syncbench._gate.baseline import PROGRAM, Baseline
from syncbench._gate.budgets import count_in
from syncbench._gate.verdict import Finding, RunVerdict, Status, Verdict
from syncbench._gate.wording import amount, faults, reasons
from syncbench._render import origin
from syncbench._render.blocks import (
    Block,
    Bullets,
    Code,
    Column,
    Line,
    Row,
    Section,
    Strong,
    Table,
    View,
    joined,
)
from syncbench._render.view.checks import race_list
from syncbench._render.view.context import note_list
from syncbench._render.view.sites import advice_for, at_steps, site_row, source
from syncbench._text.units import counted, listed

_TABLES: dict[str, tuple[Status, ...]] = {
    "New sites": ("new",),
    "Higher counts": ("higher",),
    "Lower counts": ("lower", "gone"),
    "Allowed or ignored": ("allowed", "ignored"),
}


def check_view(verdict: Verdict, baseline: Baseline, name: str) -> View:
    """`name` is the baseline's file."""
    if verdict.exit_code:
        headline: Line = [Strong("Sync gate failed", "bad"), f": {reasons(verdict)}"]
    else:
        headline = [Strong("Sync gate passed", "good"), ": no new site and no higher count"]
    sentence = [*headline, " against ", Code(name), _origin(verdict)]
    steps = list(_next_steps(verdict))
    return _view(sentence, verdict, baseline, [Bullets("What next", steps)] if steps else [])


def update_view(verdict: Verdict, baseline: Baseline, name: str) -> View:
    """`verdict` is against the old baseline. `baseline` is the new one, unless the runs were unfit."""
    if verdict.is_sound:
        sites = counted(sum(len(run.sites) for run in baseline.runs.values()), "gated site")
        sentence: Line = [Strong("Baseline written", "good"), ": ", Code(name), f" holds {sites}"]
    else:
        why = reasons(verdict, counts=False)
        sentence = [Strong("Baseline not written", "bad"), f": {why}, so ", Code(name), " is left as it was"]
    return _view([*sentence, _origin(verdict)], verdict, baseline, [])


def _origin(verdict: Verdict) -> str:
    return f" (counts {origin.of_counts([each.run for each in verdict.runs])})."


def _view(sentence: Line, verdict: Verdict, baseline: Baseline, closing: list[Block]) -> View:
    sections = [
        Section("" if run.name == PROGRAM and len(verdict.runs) == 1 else run.name, blocks)
        for run in sorted(verdict.runs, key=lambda run: run.passed)
        if (blocks := list(_blocks(run)))
    ]
    failing = (site for finding in verdict.having("new", "higher") for site in finding.lines)
    advice = advice_for(failing) if closing else []
    notes = note_list(list(dict.fromkeys(_notes(verdict, baseline))))
    return View(sentence, sections, [*advice, *notes, *closing])


def _blocks(verdict: RunVerdict) -> Iterator[Block]:
    if problems := list(faults(verdict)):
        yield Bullets("Problems with the run", [[problem] for problem in problems])
    yield from race_list([verdict.run])
    for title, statuses in _TABLES.items():
        if findings := verdict.having(*statuses):
            columns = [Column("site"), Column("baseline"), Column("now")]
            yield Table(title, "", columns, [_row(finding) for finding in findings])


def _row(finding: Finding) -> Row:
    cells = [[amount(finding.was)], [amount(finding.now)]]
    remarks: list[Line] = []
    if finding.status == "ignored":
        remarks.append([Strong("ignored"), f": {finding.remark}"])
    elif finding.remark and finding.status != "allowed":  # an allowed site's row has its reason anyway
        remarks.append([Strong(finding.remark, "warning")])
    sites = finding.lines
    if not sites:
        file, function, statement = finding.identity
        details: list[Line] = [source(statement), ["in ", Code(function)] if function else [], *remarks]
        return Row([[Code(file or "unknown site")], *cells], [line for line in details if line])
    busiest = max(sites, key=lambda site: site.count)
    if others := sorted({site.label for site in sites} - {busiest.label}):
        remarks.append(["also at ", *joined(", ", [[Code(label)] for label in others])])
    if steps := sorted({step for site in sites for step in site.periodic_steps}):
        remarks.append([f"periodic {at_steps(steps, 'step')}"])
    return site_row(sites, cells, remarks)


def _notes(verdict: Verdict, baseline: Baseline) -> Iterator[str]:
    runs = [each.run for each in verdict.runs if each.is_sound]
    if any(run.steps < 2 for run in runs):
        yield (
            "A run with fewer than 2 steps has no steady state, so its totals are gated. "
            "If it has a loop, call syncbench.step() at the end of each pass."
        )
    ungated = sum(
        count_in(run.sites, "setup", "first", "teardown") for run in runs if run.steps > 1 and run.loop
    )
    if ungated and not baseline.all_phases:
        yield (
            f"Not gated: {counted(ungated, 'sync')} in set-up, the first step and teardown. "
            "A baseline made with --all-phases gates them."
        )
    if verdict.unchecked:
        yield f"The baseline had runs that did not run this time: {listed(verdict.unchecked)}."
    for each in verdict.runs:
        yield from (note for note in each.run.notes if note not in each.run.notes_on_times)


def _next_steps(verdict: Verdict) -> Iterator[Line]:
    update = Code("--update")
    if verdict.unlisted:
        yield [f"The baseline lacks {listed(verdict.unlisted)}: add what is missing with ", update, "."]
    if rises := verdict.having("new", "higher"):
        allow = Code("syncbench.allow(reason)")
        yield ["Remove the syncs, exempt them with ", allow, ", or accept them with ", update, "."]
        if upgraded := [finding.identity.file for finding in rises if "dependency" in finding.remark]:
            ignore = Code(f'--update --ignore "{upgraded[0]}=REASON"')
            yield ["To stop gating a dependency's file, run with ", ignore, "."]
    elif any(run.mismatch for run in verdict.runs):
        yield ["Run it as it ran for the baseline, or write a new one with ", update, "."]
    elif verdict.having("lower", "gone"):
        yield ["Some counts are lower. Run with ", update, " and commit the baseline, to keep the gain."]
