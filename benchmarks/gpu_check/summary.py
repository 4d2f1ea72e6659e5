"""The one-page summary, made from whichever files the parts have left."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FILES = {
    "summary": "summary.md",
    "log": "log.txt",
    **{
        name: f"{name}.json"
        for name in (
            "machine",
            "selfcheck",
            "cases-measured",
            "cases-modelled",
            "model-measured",
            "model-modelled",
        )
    },
}
_LONGEST_REMARK = 120

_Run = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    verdict: str
    seconds: float | None = None
    last_line: str = ""


def summary(out: Path, outcomes: dict[str, Outcome]) -> str:
    machine = _read(out, "machine")
    passed = sum(outcome.verdict == "passed" for outcome in outcomes.values())
    lines = [f"# syncbench on {machine.get('gpu', 'no GPU')}: {passed} of {len(outcomes)} parts passed", ""]
    if machine:
        lines += [f"{machine['versions']}.", ""]
    if machine and not machine["computes"]:
        lines += [
            "**This is a rehearsal on a stub whose kernels do nothing. No figure is a real GPU's.**",
            "",
        ]
    parts = [
        [name, each.verdict, "" if each.seconds is None else f"{each.seconds:.0f}", _remark(each.last_line)]
        for name, each in outcomes.items()
    ]
    lines += _table(["part", "outcome", "seconds", "last line"], parts)
    pairs = [*_pairs(out, "model"), *_pairs(out, "cases")]
    if pairs:
        profiles = {run["environment"].get("gpu") for _, modelled in pairs for run in modelled}
        lines += [
            f"## Milliseconds per step, modelled for {', '.join(profiles) or 'nothing'} and measured",
            "",
        ]
        lines += _table(_TIME_COLUMNS, [_times(*pair) for pair in pairs])
        lines += [_LEGEND, ""]
    return "\n".join(lines)


_TIME_COLUMNS = [
    "",
    "syncs, predicted",
    "observed",
    "GPU busy, modelled",
    "measured",
    "step, modelled",
    "measured",
    "saved, by `sim`",
    "by the trace",
    "measured",
    "verdict",
]
_LEGEND = (
    "Syncs, GPU time and the step are those of the first variant. The estimates of time saved are for "
    "removing all its syncs. The measured saving is its step less the last variant's, which may also do "
    "other work."
)


def _pairs(out: Path, subject: str) -> Iterator[tuple[list[_Run], list[_Run]]]:
    """The measured and the modelled variants of each case or program."""
    measured, modelled = (
        _read(out, f"{subject}-{origin}").get("runs", []) for origin in ("measured", "modelled")
    )
    for name in dict.fromkeys(run["name"] for run in (*measured, *modelled)):
        yield (
            [run for run in measured if run["name"] == name],
            [run for run in modelled if run["name"] == name],
        )


def _times(measured: list[_Run], modelled: list[_Run]) -> list[str]:
    real, fixed, model = (
        runs[index] if runs else {} for runs, index in ((measured, 0), (measured, -1), (modelled, 0))
    )

    def step_us(run: _Run) -> Any:
        return run.get("times", {}).get("step_us")

    def busy_us(run: _Run) -> Any:
        total = run.get("times", {}).get("gpu_busy_us")
        return total and total / run["steps"]

    syncs = [
        str(sum(site.get("per_step", 0) for site in run["sites"])) if run else "" for run in (model, real)
    ]
    estimates = [run.get("saving", {}).get("per_step_us") for run in (model, real)]
    saved = step_us(real) - step_us(fixed) if step_us(real) and step_us(fixed) else None
    times = [busy_us(model), busy_us(real), step_us(model), step_us(real), *estimates, saved]
    return [
        (real or model)["name"],
        *syncs,
        *("" if us is None else f"{us / 1000:.2f}" for us in times),
        fixed.get("times", {}).get("step_ratio", {}).get("verdict", ""),
    ]


def _read(out: Path, name: str) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads((out / FILES[name]).read_text(encoding="utf-8"))
    except (OSError, ValueError):  # its part did not get that far
        return {}
    return content


def _remark(line: str) -> str:
    text = line.strip("= ").replace("`", "'").replace("|", "/")[:_LONGEST_REMARK]
    return text and f"`{text}`"


def _table(columns: list[str], rows: list[list[str]]) -> list[str]:
    return [*(f"| {' | '.join(cells)} |" for cells in (columns, ["---"] * len(columns), *rows)), ""]
