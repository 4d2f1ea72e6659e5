"""What each backend counted, and where the two differ."""

from typing import Literal

import msgspec

Outcome = int | str
"""A number of syncs, or the name of the exception that was raised."""
CRASHED = "a crash"


class Counts(msgspec.Struct):
    torch: str
    runtime: str | None
    """The version of CUDA or ROCm that torch was built for."""
    gpu: str
    computes: bool
    """False for a stub runtime, whose kernels do nothing."""
    outcomes: dict[str, Outcome] = {}


class Comparison(msgspec.Struct):
    probe: str
    observed: Outcome
    predicted: Outcome
    verdict: Literal["agree", "disagree", "inconclusive"]


class Findings(msgspec.Struct, kw_only=True):
    syncbench_selfcheck: int = 1
    """The format's number."""
    syncbench: str
    gpu: str
    torch: str
    runtime: str | None
    device_computes: bool
    simulator_torch: str
    simulator_ran_here: bool
    comparisons: list[Comparison]

    def having(self, verdict: str) -> list[Comparison]:
        return [comparison for comparison in self.comparisons if comparison.verdict == verdict]


def compare(observed: Counts, predicted: Counts) -> list[Comparison]:
    comparisons = []
    for probe, seen in observed.outcomes.items():
        expected = predicted.outcomes[probe]
        verdict: Literal["agree", "disagree", "inconclusive"]
        if seen == expected != CRASHED:
            verdict = "agree"
        # Once the host has waited it may have read a value, and a stub's values are wrong.
        elif not observed.computes and seen != 0:
            verdict = "inconclusive"
        else:
            verdict = "disagree"
        comparisons.append(Comparison(probe, seen, expected, verdict))
    return comparisons
