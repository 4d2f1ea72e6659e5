"""Whether a change left a program's results alone."""

import functools
from collections.abc import Callable, Sequence

from syncbench._record.result import AGREEING, Check, Outcome, Run, worst_check
from syncbench._same_results.checkpoints import under_names_of
from syncbench._same_results.file_checks import file_check
from syncbench._same_results.gaps import paired
from syncbench._same_results.rounding import Rounding
from syncbench._same_results.tensor_checks import TensorCheck, not_checked
from syncbench._same_results.trial import Conditions, RepeatInterrupted, Trial

PARAMETERS = "parameters"
SAVED_TENSORS = "saved tensors"

_NO_VALUES = "--shapes-only computes no values"
_ALL_SKIPPED = "nothing moved, since GradScaler skipped every update"
_REMEDIES = {
    "sim": "seed the program to compare this",
    "cuda": "seed the program and call torch.use_deterministic_algorithms(True), or use --backend sim",
}


class Judge:
    """Holds runs to `before`. `again` runs that once more, and is called only if something differs."""

    def __init__(
        self, before: Trial, again: Callable[[], Trial] | None = None, tolerance: float | None = None
    ) -> None:
        self._before = before
        self._run_again = again
        self._tolerance = tolerance
        self._remedy = _REMEDIES.get(before.run.source, _REMEDIES["sim"])

    @functools.cached_property
    def _second(self) -> Trial | None:
        second = self._run_again() if self._run_again else None
        if not self._run_again and self._before.repeat:
            second = self._before.repeat(Conditions(skews_clock=True))
            if second.is_interrupted:
                raise RepeatInterrupted(second.run)
        return None if second is None or second.run.partial else second

    def checks(self, after: Trial) -> list[Check]:
        before = self._before
        if before.run.shapes_only or after.run.shapes_only:
            return [not_checked(name, _NO_VALUES) for name in (PARAMETERS, *before.outputs)]
        live = paired(before.live, after.live)
        rounding = Rounding(
            live.gaps, before.run.training.updates if before.run.training else 0, self._tolerance
        )
        parameters = TensorCheck(PARAMETERS, before.live, live, rounding)
        checks = [parameters.verdict(lambda: self._second.live if self._second else None, self._remedy)]
        if any(kept.role == "saved" for kept in (*before.saved, *after.saved)):
            pairing = paired(before.saved, under_names_of(before.saved, after.saved))
            checks.append(
                TensorCheck(SAVED_TENSORS, before.saved, pairing, rounding).verdict(
                    lambda: under_names_of(before.saved, self._second.saved) if self._second else None,
                    self._remedy,
                )
            )
        if not rounding.has_evidence or _skipped_all(before.run):
            checks = self._for_want_of_training(checks, rounding)
        return checks + [self._file_check(name, after, rounding) for name in before.outputs]

    def _for_want_of_training(self, checks: list[Check], rounding: Rounding) -> list[Check]:
        """Weights that nothing moved are equal whatever the change did. Saved outputs still count."""
        loop = self._before.run.training
        if not loop:
            reason = "the program trains nothing"
            reason += "" if self._before.outputs else ", so name a file of its outputs with --same"
        elif any(any(gap.old.not_finite) for gap in rounding.trained):
            reason = "training ended in NaN or infinity"
        elif not rounding.trained:
            reason = "no trained parameters could be read"
        elif _skipped_all(self._before.run):
            reason = _ALL_SKIPPED
        else:
            reason = "nothing moved in training"
        first, *saved = checks
        if first.outcome in (*AGREEING, "not checked"):
            first = not_checked(PARAMETERS, reason, inconclusive=bool(loop))
        weights = {kept.end.digest for kept in self._before.live if kept.end}
        has_outputs = any(
            k.role == "saved" and k.end and k.end.digest not in weights for k in self._before.saved
        )
        if saved and saved[0].outcome in AGREEING and (loop or not has_outputs):
            saved = [not_checked(SAVED_TENSORS, reason, inconclusive=False)]
        return [first, *saved]

    def _file_check(self, name: str, after: Trial, rounding: Rounding) -> Check:
        return file_check(
            name,
            self._before.outputs[name],
            after.outputs[name],
            lambda: self._second.outputs[name] if self._second else None,
            tolerance=rounding.of_outputs if self._tolerance is None else self._tolerance,
            remedy=self._remedy,
        )


def overall(checks: Sequence[Check]) -> Outcome:
    """What the checks of one comparison come to."""
    worst = worst_check(checks)
    return worst.outcome if worst else "not checked"


def _skipped_all(run: Run) -> bool:
    return run.training is not None and run.training.skipped_updates == run.training.updates > 0


def saved_parameters_check(before: Run, after: Run) -> Check | None:
    """From digests. Saved runs cannot be repeated, so a difference fails nothing: unseeded ones show one."""
    digests = before.parameters_digest, after.parameters_digest
    what = "the parameters that the optimizers held at the end"
    outcome: Outcome
    if before.shapes_only or after.shapes_only:
        return not_checked(PARAMETERS, _NO_VALUES)
    if not any(digests):
        return None
    if not all(digests):
        outcome, detail = "not checked", "only one side had optimizers whose parameters could be read"
    elif digests[0] != digests[1]:
        outcome = "differ"
        detail = f"{what} differ; compare two revisions to tell a change from rounding or an unseeded program"
    elif _skipped_all(before):
        return not_checked(PARAMETERS, _ALL_SKIPPED)
    else:
        outcome, detail = "same", f"{what} are equal, bit for bit"
    return Check(name=PARAMETERS, passed=True, outcome=outcome, detail=detail)
