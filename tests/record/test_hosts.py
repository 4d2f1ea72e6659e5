from pathlib import Path

import pytest

from syncbench._errors import UsageError
from syncbench._record.hosts import merge_hosts
from syncbench._record.merge import as_rank, merge_ranks
from syncbench._record.result import Result, Run, Site


def host(*ranks, name="train"):
    site = Site(kind="read", op="item", file="train.py", line=3, function="main", count=4)
    run = Run(name=name, variant="default", source="sim", steps=4, sites=[site], checks=[])
    return Path(f"host{ranks[0]}.json"), Result(
        format=1, runs=[merge_ranks([as_rank(run, r) for r in ranks])]
    )


def test_hosts_merge_in_any_order():
    (run,) = merge_hosts([host(1, 2), host(0)]).runs
    assert (run.steps, run.sites[0].ranks, run.notes) == (4, {0: 4, 1: 4, 2: 4}, [])


def test_a_missing_host_is_pointed_out():
    assert merge_hosts([host(0), host(3)]).runs[0].notes == ["The results lack 2 of ranks 0 to 3."]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (host(1, 2), "host1.json: holds rank 1, as host0.json does"),
        (host(2, name="eval"), "holds eval on sim"),
    ],
)
def test_results_of_different_jobs_are_refused(other, message):
    with pytest.raises(UsageError, match=message):
        merge_hosts([host(0, 1), other])


def test_the_counts_by_traced_step_add_up_over_hosts():
    hosts = [host(0), host(1)]
    for (_, result), by_step in zip(hosts, ({7: 1, 8: 3}, {8: 4}), strict=True):
        result.runs[0].sites[0].by_step = by_step
    assert merge_hosts(hosts).runs[0].sites[0].by_step == {7: 1, 8: 7}
