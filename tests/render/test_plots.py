import io
import math

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from syncbench._record.result import Case, Figure, Panel, Series, Span, Timeline
from syncbench._render.plots.style import BLUE, VERMILION
from tests.render import records
from tests.render.media import drawn, texts
from tests.render.records import pair, result, run, site


def pixels(plot, colour):
    """Whether each pixel has the colour."""
    return np.abs(imread(io.BytesIO(plot.png))[..., :3] - to_rgb(colour)).max(axis=2) < 0.01


@pytest.fixture(scope="module")
def case_plots():
    return drawn(records.case())


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("syncs", ["Counts predicted", "syncs per step", "2", "0 (1 passed, 1 expected failure)"]),
        ("times", ["Times modelled for A100", "time (ms)", "20.2 ms", "300 µs"]),
        ("timeline", ["Times modelled for A100", "host", "device", "device idle", "1: cases/average.py:31"]),
        ("cost-by-site", ["Times modelled for A100; savings estimated", "19.9 ms", "240 µs"]),
        ("sweep", ["Times modelled for A100", "device work queued (ms)", "time per call (ms)"]),
        ("gradients", ["smallest fp16", "gradient magnitude", "1e-8"]),
    ],
)
def test_each_plot_of_a_case_prints_its_origin_units_and_figures(case_plots, topic, expected):
    assert set(expected) <= set(texts(case_plots[f"average-{topic}"]))


def test_the_bars_of_a_comparisons_sites_are_to_scale():
    plot = drawn(pair([site(40)], [site(10)]))["syncs-by-site"]
    assert {"Syncs per step: 4 before, 1 after", "Counts predicted; in all, 40 before and 10 after"} <= set(
        texts(plot)
    )
    before, after = (pixels(plot, colour).sum(axis=1).max() for colour in (VERMILION, BLUE))
    assert before / after == pytest.approx(4, rel=0.03)


def test_sites_beyond_the_plot_are_added_up():
    plot = drawn(pair([site(3, f"f{n}()") for n in range(30)], []))["syncs-by-site"]
    assert {"18 other sites", "5.4"} <= set(texts(plot))


def test_a_timeline_of_100_000_kernels_stays_small_and_shows_how_busy_the_device_was():
    device = [Span(10 * n, 10 * n + (9 if n < 50_000 else 3)) for n in range(100_000)]
    waits = [Span(100 * n, 100 * n + 5, f"a.py:{n % 20}") for n in range(10_000)]
    timeline = Timeline(host_end_us=1e6, device=device, waits=waits)
    plot = drawn(result(run(source="trace", timeline=timeline)))["timeline"]
    assert len(plot.svg) < 300_000
    heights = pixels(plot, BLUE).sum(axis=0)
    assert heights[250] / heights[850] == pytest.approx(3, rel=0.2)
    assert {"Times measured", "Waits with no number are at 8 other sites."} <= set(texts(plot))


def test_waits_too_close_for_a_label_each_share_one():
    waits = [Span(500, 503, "a.py:1"), Span(504, 506, "a.py:2"), Span(900, 901, "a.py:3")]
    plot = drawn(result(run(timeline=Timeline(host_end_us=1000, waits=waits))))["timeline"]
    assert {"1,2", "3", "2: a.py:2"} <= set(texts(plot))


def test_a_device_that_was_not_recorded_is_not_drawn_as_idle():
    timeline = Timeline(host_end_us=100, waits=[Span(10, 20, "a.py:1")])
    assert "no device work recorded" in texts(drawn(result(run(timeline=timeline)))["timeline"])


@pytest.mark.filterwarnings("error")
def test_figures_with_awkward_values_and_clashing_names_are_all_drawn():
    awkward = [Series(label="_a", x=[0, 1, 2], y=[0, math.nan, -1]), Series(label="b", x=[], y=[])]
    panels = [
        Panel(x_label="x", y_label="y", series=awkward, log_x=True, log_y=True, x_marks={"zero": 0}),
        Panel(x_label="x", y_label="y", series=[]),
    ]
    case = Case(name="c", figures=[Figure(name="Syncs", title="t", panels=panels)])
    found = drawn(result(run(name="c"), cases=[case]))
    assert list(found) == ["c-syncs", "c-Syncs-2"]
    assert "_a" in texts(found["c-Syncs-2"])
