"""The share of a step that a fix saves."""

import pytest

from syncbench._model.worth import Worth, worth_of_change, worth_of_removing
from syncbench._record.result import Modelling, Run, Times


def modelled(step_us, without_us=(), busy=0.8, basis="update"):
    run = Run(name="train", variant="before", source="sim", steps=1, sites=[], checks=[], step_basis=basis)
    run.times = Times(wall_us=step_us[0], gpu_busy_us=busy * step_us[0])
    run.modelling = Modelling(kernel_error=0.25, step_us=step_us, step_without_syncs_us=list(without_us))
    return run


def test_the_range_is_rounded_outwards_to_the_digits_that_it_earns():
    worth = worth_of_removing(modelled([1000, 1000, 1000], [876, 973, 688]))
    assert worth == Worth(12, 2, 35, "saves", "overlap", 80, may_be_too_small=False)


@pytest.mark.parametrize(
    ("after_us", "busy", "verdict", "limit", "may_be_too_small"),
    [
        ([998, 999, 995], 0.99, "negligible", "gpu", False),
        ([998, 999, 995], 0.1, "negligible", "host", True),
        ([1100, 1050, 1200], 0.8, "costs", "overlap", False),
        ([990, 1020, 950], 0.8, "unclear", "overlap", False),
    ],
)
def test_the_verdict_and_its_reason(after_us, busy, verdict, limit, may_be_too_small):
    worth = worth_of_change(modelled([1000] * 3, busy=busy), modelled(after_us))
    assert (worth.verdict, worth.limit, worth.may_be_too_small) == (verdict, limit, may_be_too_small)


def test_nothing_is_said_without_syncs_or_of_steps_of_different_kinds():
    assert worth_of_removing(modelled([1000] * 3)) is None
    assert worth_of_change(modelled([1000] * 3), modelled([500] * 3, basis="module")) is None


@pytest.mark.parametrize(
    ("before_us", "after_us", "verdict"),
    [(1e5, 9e4, "unclear"), (1e5, 5.5e4, "unclear"), (1e5, 2e4, "saves"), (1000, 6000, "unclear")],
)
def test_a_difference_in_measured_host_time_counts_only_if_it_is_large(before_us, after_us, verdict):
    before, after = modelled([before_us] * 3, busy=0.1), modelled([after_us] * 3, busy=0.1)
    for run in (before, after):
        run.modelling.own_host_us = run.times.gpu_idle_us = run.times.wall_us - 100
    assert worth_of_change(before, after).verdict == verdict
