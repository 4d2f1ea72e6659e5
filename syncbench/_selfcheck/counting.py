"""Counts the probes on one backend, in a process of its own, and reports as JSON lines.

python -m syncbench._selfcheck.counting BACKEND FILE FIRST_PROBE
"""

import faulthandler
import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import syncbench
from syncbench._errors import UsageError
from syncbench._selfcheck import probes
from syncbench._selfcheck.findings import Outcome

_SECONDS_FOR_A_PROBE = 120


def outcome_of(probe: probes.Probe) -> Outcome:
    try:
        step = probe.warmed_up()
        with syncbench.watch() as recording:
            step()
    except Exception as error:
        return type(error).__name__
    return len(recording.syncs)


def _messages(backend: str, first: int) -> Iterator[dict[str, Any]]:
    with syncbench.backend(backend):
        computes = bool(torch.ones(2, device="cuda").sum() == 2)
        if not computes:  # a stub runtime, which has no cuDNN either
            torch.backends.cudnn.enabled = False
        everything = probes.everything()
        yield {
            "torch": str(torch.__version__),
            "runtime": torch.version.cuda or torch.version.hip,
            "gpu": torch.cuda.get_device_name(),
            "computes": computes,
            "labels": [probe.label for probe in everything],
        }
        for probe in everything[first:]:
            faulthandler.dump_traceback_later(_SECONDS_FOR_A_PROBE, exit=True)
            outcome = outcome_of(probe)
            faulthandler.cancel_dump_traceback_later()
            yield {"outcome": outcome}
            if outcome == "AcceleratorError":  # CUDA's errors stick, so the rest need a new process
                return


def main(backend: str, file: Path, first: int) -> None:
    warnings.simplefilter("ignore")
    with file.open("w", encoding="utf-8") as lines:
        try:
            for message in _messages(backend, first):
                print(json.dumps(message), file=lines, flush=True)
        except UsageError as error:
            print(json.dumps({"refusal": str(error)}), file=lines)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
