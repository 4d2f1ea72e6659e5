import gc
import math
import random
from collections import Counter

import pytest

from syncbench._timing.abba import time_variants


class FakeGpu:
    """A host clock and one device queue, in seconds."""

    def __init__(self):
        self.now = 0.0
        self.device_free_at = 0.0

    def clock(self):
        return self.now

    def launch(self, seconds):
        self.device_free_at = max(self.device_free_at, self.now) + seconds

    def fence(self):
        self.now = max(self.now, self.device_free_at)


class DriftingMachine:
    """Its speed wanders, it warms up, each block has 2% of jitter, and one in 30 has a hiccup."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 0.0
        self.log_slowness = 0.0
        self.trend = self.random.uniform(-0.004, 0.004)

    def work(self, seconds):
        self.log_slowness += self.trend + self.random.gauss(0, 0.01)
        hiccup = 1.5 if self.random.random() < 1 / 30 else 1
        self.now += seconds * hiccup * math.exp(self.log_slowness + self.random.gauss(0, 0.02))


def ratio_on_a_drifting_machine(true_ratio, seed):
    machine = DriftingMachine(seed)
    steps = [lambda: machine.work(1e-3), lambda: machine.work(true_ratio * 1e-3)]
    times = time_variants(steps, fence=lambda: None, clock=lambda: machine.now, calls_per_block=1)
    return times[1].step_ratio


def test_drift_raises_under_one_percent_of_false_alarms():
    verdicts = Counter(ratio_on_a_drifting_machine(1, seed).verdict for seed in range(2000))
    assert verdicts["faster"] + verdicts["slower"] < 20
    assert verdicts["within noise"] > 1800


@pytest.mark.parametrize(("true_ratio", "verdict"), [(0.95, "faster"), (1.05, "slower")])
def test_nine_in_ten_true_changes_of_five_percent_are_found(true_ratio, verdict):
    ratios = [ratio_on_a_drifting_machine(true_ratio, seed) for seed in range(1000)]
    assert sum(ratio.verdict == verdict for ratio in ratios) >= 900
    assert sum(ratio.low <= true_ratio <= ratio.high for ratio in ratios) >= 950


def test_the_drift_is_enough_to_fool_all_of_a_then_all_of_b():
    fooled = 0
    for seed in range(200):
        machine = DriftingMachine(seed)
        ends = []
        for _ in "AB":
            for _ in range(20):
                machine.work(1e-3)
            ends.append(machine.now)
        fooled += abs((ends[1] - ends[0]) / ends[0] - 1) > 0.03
    assert fooled > 100


def test_the_order_alternates_and_fences_stand_only_at_the_edges_of_a_block():
    log = []
    steps = [lambda name=name: log.append(name) for name in "ABC"]
    time_variants(steps, fence=lambda: log.append("|"), pairs=6, calls_per_block=3)
    warm_up, timed = "ABC", "ABCCBA" * 3
    assert "".join(log) == "".join(f"|{name * 3}|" for name in warm_up + timed)


def test_a_call_that_stops_waiting_gains_far_more_than_its_step():
    gpu = FakeGpu()

    def without_sync():
        gpu.now += 0.001

    def with_sync():
        gpu.fence()
        without_sync()

    before, after = time_variants(
        [with_sync, without_sync], fence=gpu.fence, before_call=lambda: gpu.launch(0.1), clock=gpu.clock
    )
    assert (before.call_us, before.step_us) == pytest.approx((101_000, 101_000))
    assert (after.call_us, after.step_us) == pytest.approx((1_000, 100_000))
    assert after.call_ratio.verdict == "faster"
    assert after.step_ratio.verdict == "within noise"
    assert before.call_ratio is before.step_ratio is None


def test_work_left_in_the_queue_is_charged_to_the_variant_that_queued_it():
    gpu = FakeGpu()

    def waits_for_a_short_kernel():
        gpu.launch(0.001)
        gpu.fence()

    def queues_a_long_kernel():
        gpu.launch(0.003)
        gpu.now += 0.0001

    _, after = time_variants(
        [waits_for_a_short_kernel, queues_a_long_kernel], fence=gpu.fence, clock=gpu.clock
    )
    assert after.call_ratio.verdict == "faster"
    assert (after.step_ratio.verdict, after.step_ratio.median) == ("slower", pytest.approx(3))


def test_garbage_collection_is_off_in_a_block_and_back_on_after_a_failure():
    def step():
        raise KeyError(gc.isenabled())

    with pytest.raises(KeyError, match="False"):
        time_variants([step], fence=lambda: None)
    assert gc.isenabled()
