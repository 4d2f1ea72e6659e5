"""The stopwatch for a program's own time. Only lower bounds and gross upper ones hold on a busy machine."""

import time

from syncbench._hooks.host_clock import clock, paused, traced_calls, tracing_us_per_call


def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def test_computing_and_sleeping_both_count():
    clock.lap_us()
    compute(0.02)
    assert clock.lap_us() >= 19_000
    time.sleep(0.02)
    assert clock.lap_us() >= 19_000


def test_a_pause_is_left_out_and_the_lap_goes_on():
    clock.lap_us()
    compute(0.01)
    with paused():
        with paused():
            compute(0.1)
        compute(0.1)
    assert 9_000 <= clock.lap_us() < 100_000


def test_the_cost_of_tracing_is_taken_from_computing_and_not_from_sleep():
    assert tracing_us_per_call() > 0
    clock.lap_us()
    traced_calls[0] += 10**7
    compute(0.1)
    assert clock.lap_us() < 50_000
    traced_calls[0] += 10**7
    time.sleep(0.02)
    assert clock.lap_us() >= 19_000
