"""Running the probes on both backends. The GPU's side comes first, so that its absence shows at once."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Console

import syncbench
from syncbench._errors import UsageError
from syncbench._files import replace_file
from syncbench._selfcheck.findings import CRASHED, Counts, Findings, compare

SAVED_PREDICTIONS = Path(__file__).with_name("predictions.json")
"""What the simulator counted on the newest torch that it supports, for a later one that it cannot run on."""


class _BackendRefusedError(UsageError):
    pass


def check() -> Findings:
    try:
        observed = counts_on("cuda")
    except _BackendRefusedError:
        raise UsageError("selfcheck compares the simulator with a GPU, and torch finds none") from None
    try:
        predicted, ran_here = counts_on("sim"), True
    except _BackendRefusedError:
        predicted, ran_here = saved_predictions(), False
    return Findings(
        syncbench=syncbench.__version__,
        gpu=observed.gpu,
        torch=observed.torch,
        runtime=observed.runtime,
        device_computes=observed.computes,
        simulator_torch=predicted.torch,
        simulator_ran_here=ran_here,
        comparisons=compare(observed, predicted),
    )


def saved_predictions() -> Counts:
    return msgspec.json.decode(SAVED_PREDICTIONS.read_bytes(), type=Counts)


def counts_on(backend: str) -> Counts:
    """A probe that ends its process is noted as a crash, and a new process goes on after it."""
    outcomes: list[Any] = []
    with Console(stderr=True).status(f"Counting on the {backend} backend"):
        while True:
            header, *results = _run_from(backend, len(outcomes))
            labels = header.pop("labels")
            outcomes += [result["outcome"] for result in results] or [CRASHED]
            if len(outcomes) == len(labels):
                return Counts(**header, outcomes=dict(zip(labels, outcomes, strict=True)))


def _run_from(backend: str, first: int) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory(prefix="syncbench-") as folder:
        file = Path(folder, "counts.jsonl")
        file.touch()
        command = [
            sys.executable,
            "-P",
            "-m",
            "syncbench._selfcheck.counting",
            backend,
            str(file),
            str(first),
        ]
        finished = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        messages = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]
    if not messages:
        last_words = finished.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UsageError(f"the {backend} backend did not start: {last_words or finished.returncode}")
    if "refusal" in messages[0]:
        raise _BackendRefusedError(messages[0]["refusal"])
    return messages


if __name__ == "__main__":  # after a change to the rules or the probes
    replace_file(
        SAVED_PREDICTIONS, msgspec.json.format(msgspec.json.encode(counts_on("sim")), indent=1) + b"\n"
    )
