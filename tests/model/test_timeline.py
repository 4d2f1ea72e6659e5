import pytest

from syncbench._model.timeline import timeline
from syncbench._record.result import Span
from tests.model.built import BuiltTrace


def spans(lane):
    return [(span.start_us, span.end_us) for span in lane]


def test_overlapping_streams_share_one_lane():
    assert spans(timeline(9, [], [(5, 9), (0, 3), (1, 2), (2, 4)], []).device) == [(0, 4), (5, 9)]


def test_many_kernels_become_few_spans_and_an_idle_device_still_looks_idle():
    tiny_kernels = [(10 * number, 10 * number + 1) for number in range(100_000)]
    lane = timeline(0, [], [*tiny_kernels, (1_500_000, 2_000_000)], []).device
    assert len(lane) <= 1_001
    assert sum(end - start for start, end in spans(lane)) == pytest.approx(600_000)
    assert spans(lane)[-1] == (1_500_000, 2_000_000)


def test_of_many_waits_the_longest_keep_their_names_and_no_time_is_lost():
    waits = [Span(10 * number, 10 * number + 1, "short") for number in range(5_000)]
    lane = timeline(0, [*waits, Span(60_000, 70_000, "long")], [], []).waits
    assert len(lane) <= 1_001
    assert lane[-1].label == "long"
    assert sum(end - start for start, end in spans(lane)) == 15_000
    assert {wait.start_us // 100 for wait in lane[:-1]} == set(range(500))


def test_a_trace_s_timeline_is_its_first_steps_as_measured(tmp_path):
    trace = BuiltTrace()
    for number, start in enumerate(range(1_000, 6_000, 1_000)):
        trace.step(number, start, start + 1_000)
        trace.launch(start, (start + 77, start + 600))
        trace.sync("aten::item", start + 10, start + 633)
    shown = trace.run(tmp_path).timeline
    assert shown.device == [Span(start + 77, start + 600) for start in (0, 1_000, 2_000)]
    assert shown.waits == [Span(start + 10, start + 633, "aten::item") for start in (0, 1_000, 2_000)]
    assert [(step.label, step.end_us) for step in shown.steps] == [
        (f"step {n}", 1_000 * (n + 1)) for n in range(3)
    ]
    assert shown.host_end_us == 3_000
