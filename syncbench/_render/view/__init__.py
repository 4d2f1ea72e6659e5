"""A result in words and tables. Every medium shows this one view, so they cannot disagree."""

from syncbench._record.result import Result
from syncbench._render.blocks import Block, Command, Paragraph, Section, View, prose
from syncbench._render.subjects import Subject, subjects
from syncbench._render.view import checks, comparison, context, single, sites, variants, verdicts

_BODIES = {"case": variants.blocks, "comparison": comparison.blocks, "run": single.blocks}


def view(result: Result) -> View:
    """It has one section for each of `subjects(result)`, in their order."""
    found = subjects(result)
    shared_notes = _shared_notes(result) if len(found) > 1 else []
    unfixed = [run for s in found for run in (s.runs[-1:] if s.form == "comparison" else s.runs)]
    closing: list[Block] = [
        *variants.explanation(found),
        *sites.advice_for(site for run in unfixed for site in run.sites),
        *context.note_list(shared_notes),
        *context.environment(result.runs),
    ]
    if result.confirm_command:
        is_predicted = any(run.source == "sim" for run in result.runs)
        title = "To confirm this on a GPU" if is_predicted else "To repeat this"
        closing.append(Command(title, result.confirm_command))
    sections = [_section(subject, shared_notes, is_alone=len(found) == 1) for subject in found]
    return View(verdicts.overall(found), sections, closing)


def _shared_notes(result: Result) -> list[str]:
    return [note for note in result.runs[0].notes if all(note in run.notes for run in result.runs)]


def _section(subject: Subject, shared_notes: list[str], *, is_alone: bool) -> Section:
    blocks: list[Block] = [] if is_alone else [Paragraph(verdicts.verdict(subject))]
    if subject.case and subject.case.summary:
        blocks.append(Paragraph(prose(subject.case.summary)))
    blocks += checks.warnings(subject.runs)
    blocks += checks.race_list(subject.runs)
    blocks += _BODIES[subject.form](subject)
    said = [*shared_notes, *(subject.diff.warnings if subject.form == "comparison" else [])]
    blocks += context.note_list(context.notes(subject.runs, leave_out=said))
    return Section("" if is_alone and subject.form == "comparison" else subject.name, blocks)
