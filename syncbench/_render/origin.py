"""The words that say where a figure comes from."""

from collections.abc import Callable, Sequence

from syncbench._record.result import Modelling, Run

SAVING = "savings estimated"


def of_counts(runs: Sequence[Run]) -> str:
    return _of_each(runs, lambda run: "predicted" if run.source == "sim" else "observed")


def how_timed(run: Run) -> str:
    return "modelled" if run.source == "sim" else "measured"


def of_times(runs: Sequence[Run]) -> str:
    def origin(run: Run) -> str:
        gpu = run.environment.gpu
        if run.source == "sim":
            return (f"modelled for {gpu}" if gpu else "modelled") + _scaling(run.modelling)
        return f"measured on {gpu}" if gpu else "measured"

    return _of_each(runs, origin)


def _scaling(modelling: Modelling | None) -> str:
    if modelling and modelling.step_ms:
        return " with --step-ms"
    return f", scaled from {modelling.scaled_from}" if modelling and modelling.scaled_from else ""


def of_figures(runs: Sequence[Run], *, times: bool, savings: bool = False) -> str:
    """For a table of counts that may also hold times."""
    parts = [f"counts {of_counts(runs)}", times and f"times {of_times(runs)}", savings and SAVING]
    return "; ".join(part for part in parts if part)


def of_values(runs: Sequence[Run]) -> str:
    """For a case's own figures, which hold results of its arithmetic and may hold counts."""

    def origin(run: Run) -> str:
        return (
            "values simulated on the CPU; any syncs predicted" if run.source == "sim" else "observed on a GPU"
        )

    return _of_each(runs, origin)


def explained(run: Run) -> str:
    if run.source == "sim":
        said = "sim: no GPU ran this. Counts are predicted from CUDA's rules, and any times are modelled"
        return said + _limits_of_model(run.modelling)
    where = "on a GPU" if run.source == "cuda" else "in a saved trace"
    said = f"{run.source}: counts were observed {where}, and any times were measured."
    if run.source == "cuda":
        said += " Waits inside libraries such as cuDNN, Thrust and NCCL show only in a trace."
    return said


def _limits_of_model(modelling: Modelling | None) -> str:
    error = modelling and modelling.kernel_error
    said = f", kernels to about {error:.0%}." if error else "."
    if modelling and modelling.own_host_us is not None:
        return f"{said} The program's own host time was measured where it ran."
    return f"{said} The times leave out host code that launches nothing, such as data loading."


def _of_each(runs: Sequence[Run], origin: Callable[[Run], str]) -> str:
    origins = {origin(run) for run in runs}
    if len(origins) == 1:
        return origins.pop()
    return ", ".join(dict.fromkeys(f"{run.variant} {origin(run)}".strip() for run in runs))
