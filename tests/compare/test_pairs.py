import pytest

from syncbench._compare.pairs import time_in_pairs
from syncbench._record.result import Run, Times


def run(step_us=None, **more):
    fields = {"name": "train", "variant": "", "source": "cuda", "steps": 9, "sites": [], "checks": [], **more}
    return Run(**fields, times=Times(step_us=step_us))


def timed(before_us, after_us, pairs, **of_after):
    """On a machine that gets 2% slower with each run."""
    order, before, after = [], run(999), run(999, **of_after)

    def side(name, step_us):
        order.append(name)
        return step_us if isinstance(step_us, Run) else run(step_us * 1.02 ** len(order))

    time_in_pairs(before, after, lambda: side("A", before_us), lambda: side("B", after_us), pairs)
    return before, after, "".join(order)


def test_the_sides_alternate_so_that_drift_is_no_change():
    _, after, order = timed(100, 100, 6)
    assert order == "ABBAABBAABBA"
    assert after.times.step_ratio.verdict == "within noise"


@pytest.mark.parametrize("pairs", [3, 6])
def test_a_gain_is_found(pairs):
    before, after, _ = timed(300, 200, pairs)
    ratio = after.times.step_ratio
    assert (ratio.verdict, before.times.step_ratio) == ("faster", None)
    assert ratio.low < 2 / 3 < ratio.high


def test_one_pair_gives_both_times_and_no_verdict():
    before, after, _ = timed(300, 200, 1)
    assert (before.times, after.times) == (Times(step_us=306), Times(step_us=208.08))


@pytest.mark.parametrize("broken", [run(), run(5, partial=True, failure="out of memory")])
def test_a_run_that_fails_or_has_no_steps_ends_the_pairs(broken):
    _, after, order = timed(300, broken, 6)
    assert (order, after.times.step_ratio, after.partial) == ("AB", None, broken.partial)
    assert "no verdict" in after.notes[0]


def test_steps_of_two_kinds_are_not_set_against_each_other():
    _, after, order = timed(300, 200, 6, step_basis="module")
    assert (order, after.times.step_ratio) == ("", None)
