"""Whether a run can be trusted: its checks, its races, and whether it finished."""

from collections import Counter
from collections.abc import Iterator, Sequence

from syncbench._record.result import Check, Run
from syncbench._render.blocks import Block, Bullets, Code, Column, Line, Paragraph, Row, Strong, joined
from syncbench._render.units import counted, listed, number
from syncbench._render.view import columns
from syncbench._render.view.sites import place, source

_UNSETTLED = ("not checked", "not deterministic")


def outcome(check: Check) -> Strong:
    if check.expected:
        return Strong("unexpected pass", "bad") if check.passed else Strong("expected failure", "warning")
    if not check.passed:
        return Strong(check.outcome or "FAILED", "bad")
    return Strong(check.outcome or "passed", "warning" if check.outcome in _UNSETTLED else "good")


def tally(run: Run) -> Line | None:
    """A run's checks in a few words."""
    if run.partial:
        return [Strong("did not finish", "bad")]
    outcomes = Counter(outcome(check) for check in run.checks)
    outcomes.update([Strong("race", "bad")] * len(run.races))
    notable = {word: count for word, count in outcomes.items() if word.tone != "good"} or outcomes
    parts = [
        [
            Strong(
                counted(n, word.text) if word.text.endswith(("failure", "race")) else f"{n} {word.text}",
                word.tone,
            )
        ]
        for word, n in notable.items()
    ]
    return joined(", ", parts) or None


def clause(runs: Sequence[Run]) -> Line:
    """The end of a verdict. Empty if nothing was checked."""
    if races := sum(len(run.races) for run in runs):
        return [Strong(f"{counted(races, 'race')} found", "bad")]
    checks = [check for run in runs for check in run.checks]
    if any(check.outcome for check in checks):
        return _by_outcome(checks)
    if broken := [check for check in checks if not check.as_intended]:
        what = "failed" if not any(check.passed for check in broken) else "did not go as intended"
        return [Strong(f"{counted(len(broken), 'check')} {what}", "bad")]
    if expected := sum(check.expected for check in checks):
        return [f"checks pass, with {counted(expected, 'expected failure')}"]
    return ["checks pass"] if checks else []


def _by_outcome(checks: Sequence[Check]) -> Line:
    names: dict[Strong, list[str]] = {}
    for check in sorted(checks, key=lambda check: check.as_intended):
        names.setdefault(outcome(check), []).append(check.name)
    return joined("; ", [[f"{listed(group, most=3)}: ", word] for word, group in names.items()])


def check_table(runs: Sequence[Run]) -> list[Block]:
    """One row for each check, or for each outcome of it where variants disagree."""
    with_checks = [run for run in runs if run.checks]
    groups: dict[tuple[str, Strong], list[tuple[Run, Check]]] = {}
    for run in with_checks:
        for check in run.checks:
            groups.setdefault((check.name, outcome(check)), []).append((run, check))
    order = list(dict.fromkeys(name for name, _ in groups))
    rows = []
    for (name, word), members in sorted(groups.items(), key=lambda item: order.index(item[0][0])):
        variants = ", ".join(run.variant for run, _ in members)
        is_everyone = len(members) == len(runs)
        who = None if len(with_checks) < 2 else ["all" if is_everyone else variants]
        rows.append(Row([[name], [word], who], _details(members)))
    return columns.table("Checks", runs, [Column("check"), Column("outcome"), Column("variants")], rows)


def _details(members: Sequence[tuple[Run, Check]]) -> list[Line]:
    variants: dict[str, list[str]] = {}
    for run, check in members:
        variants.setdefault(check.detail, []).append(run.variant)
    return [
        [f"{', '.join(names)}: " * (len(variants) > 1) + detail]
        for detail, names in variants.items()
        if detail
    ]


def race_list(runs: Sequence[Run]) -> list[Block]:
    items: list[Line] = [
        [
            *([Code(run.variant), ": "] if len(runs) > 1 else []),
            *joined(" ", [[place(race.read)], source(race.read.statement)]),
            " reads the ",
            Code("non_blocking"),
            " download of ",
            *joined(" ", [[place(race.download)], source(race.download.statement)]),
            f" before it is known to have arrived ({number(race.count)}×). Wait on an event in between.",
        ]
        for run in runs
        for race in run.races
    ]
    return [Bullets("Races: on a GPU these can read stale values", items)] if items else []


def warnings(runs: Sequence[Run]) -> list[Block]:
    return [
        Paragraph([heading, *([" for ", Code(run.variant)] if len(runs) > 1 else []), f": {text}"])
        for run in runs
        for heading, text in _warnings(run)
    ]


def _warnings(run: Run) -> Iterator[tuple[Strong, str]]:
    warning = Strong("Warning", "warning")
    if run.partial:
        cause = (run.failure or "the run did not finish").rstrip(".")
        yield Strong("Partial result", "bad"), f"{cause}. The figures cover only what ran."
    if not run.used_device and run.source != "trace":  # the reader of traces says what to record
        yield warning, 'it never used the device, so it could not sync. Does it move its work to "cuda"?'
    if run.loop and run.loop.leftover_micro_batches:
        leftover = f"{counted(run.loop.leftover_micro_batches, 'micro-batch')} never reached an update"
        if run.loop.updates:
            yield (
                warning,
                f"{leftover}. Step the optimizer on the last, incomplete group, or its gradients are lost.",
            )
        else:
            yield warning, f"{leftover}, since no torch optimizer took a step."
