"""Showing and saving the findings."""

from pathlib import Path

import msgspec

from syncbench import _out
from syncbench._render import markdown
from syncbench._render.blocks import Block, Bullets, Code, Column, Line, Row, Section, Strong, Table, View
from syncbench._selfcheck.findings import CRASHED, Comparison, Findings, Outcome

JSON, MARKDOWN = "selfcheck.json", "selfcheck.md"
_SIGNATURES = {JSON: b'"syncbench_selfcheck"', MARKDOWN: markdown.SIGNATURE.encode()}


def require_usable(out: Path) -> None:
    _out.require_usable(out, JSON, MARKDOWN)


def save(findings: Findings, out: Path) -> None:
    _out.write(out / JSON, msgspec.json.format(msgspec.json.encode(findings)) + b"\n", _SIGNATURES[JSON])
    _out.write(out / MARKDOWN, markdown.render(view(findings)), _SIGNATURES[MARKDOWN])


def view(findings: Findings) -> View:
    agreeing, total = len(findings.having("agree")), len(findings.comparisons)
    disagreeing, inconclusive = findings.having("disagree"), findings.having("inconclusive")
    verdict = f"The simulator agrees with {findings.gpu} on {agreeing} of {total} probes"
    verdict += f" and disagrees on {len(disagreeing)}" if disagreeing else ""
    verdict += f"; inconclusive: {len(inconclusive)}." if inconclusive else "."
    blocks: list[Block] = [
        _table(title, comparisons)
        for title, comparisons in (("Disagreements", disagreeing), ("Inconclusive", inconclusive))
        if comparisons
    ]
    return View(
        [Strong(verdict, "bad" if disagreeing else "good")],
        [Section("", blocks)],
        [Bullets("Environment", _environment(findings))],
    )


def _table(title: str, comparisons: list[Comparison]) -> Table:
    rows = [Row([[Code(row.probe)], _spelled(row.observed), _spelled(row.predicted)]) for row in comparisons]
    columns = [Column("probe"), Column("observed"), Column("predicted")]
    return Table(title, "syncs observed by cuda, and predicted by sim", columns, rows)


def _spelled(outcome: Outcome) -> Line:
    return [str(outcome) if isinstance(outcome, int) or outcome == CRASHED else f"raises {outcome}"]


def _environment(findings: Findings) -> list[Line]:
    versions = f"torch {findings.torch}, runtime {findings.runtime}, syncbench {findings.syncbench}"
    lines: list[Line] = [[f"{findings.gpu}, {versions}"]]
    if not findings.simulator_ran_here:
        saved = f"the predictions are those that it saved on torch {findings.simulator_torch}"
        lines.append([f"The simulator cannot run here, so {saved}. Releases may differ in their syncs."])
    if not findings.device_computes:
        reason = "code that reads a value may take another path, so such a difference is inconclusive"
        lines.append([f"This device is a stub whose kernels do nothing, not a real GPU: {reason}."])
    return lines
