"""A case's verdicts: its own checks, and the built-in one that its variants give the same outputs."""

import traceback

from syncbench._record.result import Check, Run
from syncbench._runner.definition import DEVICE, SAME_OUTPUTS, Definition
from syncbench._runner.failures import one_line
from syncbench._runner.same_outputs import Outputs, compare


def own_check(definition: Definition, name: str, variant: str) -> Check:
    """Only an assertion fails a check. Other errors are raised, or a typo could be an expected failure."""
    try:
        answer = definition.checks[name](definition.variants[variant], DEVICE)
    except AssertionError as error:
        passed, detail = False, str(error) or _failed_line(error)
    else:
        if answer is None or isinstance(answer, str):
            passed, detail = True, answer or ""
        else:  # a check that returns False must not pass
            passed, detail = bool(answer), "" if answer else f"it returned {answer!r}"
    expected = definition.expects_failure(variant, name)
    return Check(name=name, passed=passed, expected=expected, detail=one_line(detail))


def add_output_check(run: Run, definition: Definition, outputs: dict[str, Outputs]) -> None:
    """`outputs` holds those of each variant that finished."""
    references = [name for name in outputs if not definition.expects_failure(name, SAME_OUTPUTS)]
    if run.variant not in outputs or run.variant in references[:1]:
        return
    if not references:
        run.notes.append("Outputs were not checked: no variant that could be the reference finished.")
        return
    comparison = compare(outputs[run.variant], outputs[references[0]])
    if skipped := ", ".join(sorted(comparison.skipped_types)):
        run.notes.append(f"Outputs of these types were not checked: {skipped}.")
    if not comparison.compared:
        if not definition.checks:
            run.notes.append("Outputs were not checked: the steps return nothing to compare.")
        return
    expected = definition.expects_failure(run.variant, SAME_OUTPUTS)
    passed, detail = not comparison.first_mismatch, one_line(comparison.summary(references[0]))
    run.checks.insert(0, Check(name=SAME_OUTPUTS, passed=passed, expected=expected, detail=detail))


def _failed_line(error: AssertionError) -> str:
    return traceback.extract_tb(error.__traceback__)[-1].line or "an assertion failed"
