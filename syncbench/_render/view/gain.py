"""Whether it matters: what a fix would save, in a sentence."""

from syncbench._model.worth import Worth, worth_of_change, worth_of_removing
from syncbench._record.result import Run
from syncbench._render import origin
from syncbench._render.blocks import Line, prose
from syncbench._render.subjects import Subject


def of_removing(run: Run, step: str) -> Line:
    worth = worth_of_removing(run)
    return _sentence(worth, run, "removing every sync", step) if worth else []


def of_change(subject: Subject) -> Line:
    before, after = subject.runs[0], subject.runs[-1]
    are_comparable = all(run.used_device and not run.partial for run in (before, after))
    worth = worth_of_change(before, after) if are_comparable else None
    return _sentence(worth, after, "this change", subject.step) if worth else []


def _sentence(worth: Worth, run: Run, what: str, step: str) -> Line:
    a_step = "an update" if step == "update" else f"a {step}"
    low, high = sorted((abs(worth.low_percent), abs(worth.high_percent)))
    share = f"about {abs(worth.percent):g}% of {a_step} ({low:g}% to {high:g}%)"
    extent = f"{worth.low_percent:g}% to {worth.high_percent:g}% of {a_step}"
    if high >= 100:  # as when a tiny model's measured host time jumps between the runs
        extent = f"the error is larger than {a_step}"
    claim = {
        "saves": f"saves {share}",
        "costs": f"costs {share}",
        "negligible": "saves too little to matter",
        "unclear": f"may save or cost time ({extent})",
    }[worth.verdict]
    reason = {
        "gpu": f": the GPU is busy {worth.gpu_busy_percent:g}% of the time anyway",
        "host": ": the host is the limit either way",
        "overlap": ": the host's work then overlaps the GPU's"
        * (worth.verdict == "saves" and not worth.may_be_too_small),
    }[worth.limit]
    how = origin.of_times([run])
    return prose(f"{how[0].upper()}{how[1:]}, {what} {claim}{reason}.{_doubt(worth, run)}")


def _doubt(worth: Worth, run: Run) -> str:
    if not worth.may_be_too_small:
        return ""
    idle = f" The GPU idles {100 - worth.gpu_busy_percent:g}% of the time"
    if run.modelling and run.modelling.step_ms:
        return f"{idle}."
    remedy = "give `--step-ms`" if run.shapes_only else "try `--shapes-only` at its real size, or `--step-ms`"
    return f"{idle}, so the model may be too small to tell: {remedy}."
