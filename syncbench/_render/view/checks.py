"""Whether a run can be trusted: its checks, its races, and whether it finished."""

from collections import Counter
from collections.abc import Iterator, Sequence

from syncbench._record.result import AGREEING, Check, Outcome, Run, worst_check
from syncbench._render.blocks import Block, Code, Column, Line, Paragraph, Row, Strong, joined
from syncbench._render.view import columns
from syncbench._text.units import counted, listed

_CLAIMS: dict[Outcome, str] = {
    "changed": "but the results changed",
    "same": "the results are the same",
    "equal up to rounding": "the results are equal up to rounding",
}


def outcome(check: Check) -> Strong:
    if check.expected:
        return Strong("unexpected pass", "bad") if check.passed else Strong("expected failure", "warning")
    if not check.passed:
        return Strong(check.outcome or "FAILED", "bad")
    return Strong(check.outcome or "passed", "good" if check.outcome in ("", *AGREEING) else "warning")


def tally(run: Run) -> Line | None:
    """A run's checks in a few words."""
    if run.partial:
        return [Strong("did not finish", "bad")]
    outcomes = Counter(outcome(check) for check in sorted(run.checks, key=lambda check: not check.passed))
    outcomes.update([Strong("race", "bad")] * len(run.races))
    return joined(", ", [[Strong(_times(n, word.text), word.tone)] for word, n in outcomes.items()]) or None


def _times(count: int, word: str) -> str:
    return counted(count, word) if word in ("expected failure", "race") else f"{count} {word}"


def clause(runs: Sequence[Run]) -> Line:
    """The end of a verdict. Empty if nothing was checked."""
    races = sum(len(run.races) for run in runs)
    checks = [check for run in runs for check in run.checks]
    clauses: list[Line] = [[Strong(f"{counted(races, 'race')} found", "bad")]] if races else []
    clauses.append(_same_results([check for check in checks if check.outcome]))
    own = [check for check in checks if not check.outcome]
    if broken := [check for check in own if not check.as_intended]:
        what = "did not go as intended" if any(check.passed for check in broken) else "failed"
        clauses.append([Strong(f"{counted(len(broken), 'check')} {what}", "bad")])
    elif own and not races:
        expected = sum(check.expected for check in own)
        clauses.append(
            ["checks pass" + f", apart from {counted(expected, 'expected failure')}" * bool(expected)]
        )
    return joined("; ", clauses)


def _same_results(checks: Sequence[Check]) -> Line:
    """The worst outcome of comparing what two programs computed, and what it holds for."""
    if (worst := worst_check(checks)) is None:
        return []
    # Equal bits are equal up to rounding too.
    alike = AGREEING if worst.outcome in AGREEING else (worst.outcome,)
    names = dict.fromkeys(c.name for c in checks if c.outcome in alike and c.passed == worst.passed)
    claim = Strong(_CLAIMS.get(worst.outcome, f"results {worst.outcome}"), outcome(worst).tone)
    line: Line = [claim, f" ({listed(list(names), most=3)})" + f": {worst.reason}" * bool(worst.reason)]
    if unread := [c for c in checks if c.inconclusive and c.name not in names]:
        line = [*line, "; ", Strong("not checked", "warning"), f" ({unread[0].name}): {unread[0].reason}"]
    return line


def mended(before: Run, after: Run) -> Line:
    """A variant can be worth having for its results alone."""
    failed = {check.name for check in before.checks if not check.passed}
    names = [check.name for check in after.checks if check.passed and check.name in failed]
    which: Line = [Code(names[0]), ", which"] if len(names) == 1 else [f"{len(names)} checks that"]
    return [Code(after.variant), " passes ", *which, " ", Code(before.variant), " fails"] if names else []


def check_table(runs: Sequence[Run]) -> list[Block]:
    """One row for each check, or for each outcome of it where variants disagree."""
    with_checks = [run for run in runs if run.checks]
    groups: dict[tuple[str, Strong], list[tuple[Run, Check]]] = {}
    for run in with_checks:
        for check in run.checks:
            groups.setdefault((check.name, outcome(check)), []).append((run, check))
    order = {name: index for index, name in enumerate(dict.fromkeys(name for name, _ in groups))}
    rows = []
    for (name, word), members in sorted(groups.items(), key=lambda item: order[item[0][0]]):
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


def warnings(runs: Sequence[Run]) -> list[Block]:
    shown: list[Block] = []
    for run in runs:
        whose: Line = [" for ", Code(run.variant)] if len(runs) > 1 else []
        shown += [Paragraph([heading, *whose, f": {text}"]) for heading, text in _warnings(run)]
    return shown


def _warnings(run: Run) -> Iterator[tuple[Strong, str]]:
    warning = Strong("Warning", "warning")
    if run.partial:
        cause = (run.failure or "the run did not finish").rstrip(".")
        yield Strong("Partial result", "bad"), f"{cause}. The figures cover only what ran."
    if run.undercounts:
        yield (
            warning,
            "some kinds of sync could not be counted here, so the counts may be low. See the notes.",
        )
    if not run.used_device and run.source != "trace":  # the reader of traces says what to record
        yield warning, 'it never used the device, so it could not sync. Does it move its work to "cuda"?'
    if run.training and run.training.leftover_micro_batches:
        leftover = f"{counted(run.training.leftover_micro_batches, 'micro-batch')} never reached an update"
        remedy = ". Step the optimizer on the last, incomplete group, or its gradients are lost."
        yield (
            warning,
            leftover + (remedy if run.training.updates else ", since no torch optimizer took a step."),
        )
