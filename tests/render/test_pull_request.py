"""pr.md and pr.png."""

import io

import pytest
from PIL import Image

from syncbench._record.result import Check, PassTimes, Ratio, TimeChange, Times
from syncbench._render.markdown import for_pull_request
from syncbench._render.plots.style import GREEN, VERMILION
from syncbench._render.subjects import subjects
from tests.render import records
from tests.render.media import drawn, from_markdown, lines, texts
from tests.render.records import pair, site, steady
from tests.render.test_any_result import loadable_results
from tests.render.test_plots import pixels


def text(shown):
    return for_pull_request(shown, subjects(shown)[0])


def timed(after_us):
    shown = records.comparison()
    before, after = (
        PassTimes(step_us=us, gpu_busy_share=0.8, timeline=records.timeline(0))
        for us in ([1000] * 3, after_us)
    )
    shown.time_change = TimeChange(before=before, after=after)
    return shown


def test_the_text_has_the_verdict_the_gain_the_sites_the_checks_and_the_command():
    shown = timed([900, 950, 850])
    page = from_markdown(text(shown))
    assert page.text.startswith("Syncs per update fall from 2 to 0")
    assert "saves about 10% of an update (5% to 15%)" in page.text
    assert [row[1:] for row in page.rows[1:]] == [["2 → 0", "16 → 0"], ["0", "54"], ["2 → 0", "70 → 54"]]
    assert "parameters: same" in page.text
    assert shown.confirm_command in page.text


def test_the_text_stays_short_and_shows_what_came_beside_the_most_that_went():
    gone = [steady(n + 1, f"read{n}()", line=n) for n in range(40)]
    came = [
        site(1, f"x = new{n}[{n}]", file="new.py", line=n, function="f", phases={"setup": 1})
        for n in range(20)
    ]
    shown = pair(gone, came, notes=["One.", "Two.", "Three."])
    shown.confirm_command, shown.untracked = "syncbench compare a b", ["bench.py"]
    page = from_markdown(written := text(shown))
    assert len(written.splitlines()) <= 25
    assert {"read39()", "new"} <= set(page.text.split())
    assert "came or grew" in page.text
    assert page.rows[-1] == ["total", "820 → 0", "8,200 → 20"]


def test_any_pair_of_runs_fits(tmp_path):
    pairs = [each for each in loadable_results(40, 0, tmp_path) if subjects(each)[0].form == "comparison"]
    assert pairs
    assert all(len(text(each).splitlines()) <= 25 for each in pairs)


def test_a_driver_that_the_reviewer_lacks_is_named():
    shown = records.comparison()
    shown.untracked = ["bench.py", "keys.py"]
    assert "The command needs `bench.py`, `keys.py`, which no commit holds." in text(shown)
    assert "--bundle" in " ".join(lines(shown))
    shown.bundled = ["bench.py"]
    assert "see `reproduce/`, which lacks `keys.py`." in text(shown)


@pytest.mark.parametrize(
    ("after_us", "headline", "colours"),
    [
        ([900, 950, 850], "Saves about 10% of an update (5% to 15%)", {GREEN}),
        ([1100, 1050, 1150], "Costs about 10% of an update (5% to 15%)", {VERMILION}),
        ([990, 1020, 950], "No clear difference in time", set()),
        ([999, 998, 999], "No difference in time that matters", set()),
    ],
)
def test_the_chart_is_wide_and_colours_only_a_range_that_excludes_zero(after_us, headline, colours):
    plot = drawn(timed(after_us))["pr"]
    width, height = Image.open(io.BytesIO(plot.png)).size
    assert height <= 0.7 * width
    assert headline in texts(plot)
    assert {colour for colour in (GREEN, VERMILION) if pixels(plot, colour)[:250].any()} == colours


def test_the_chart_takes_a_measured_range_from_paired_runs():
    shown = records.comparison()
    shown.runs[1].times = Times(step_ratio=Ratio(median=0.96, low=0.95, high=0.98, verdict="faster"))
    assert "Saves about 4% of an update (2% to 5%)" in texts(drawn(shown)["pr"])


def test_nothing_is_said_of_time_where_the_change_was_not_modelled():
    shown = records.comparison()
    shown.time_change = TimeChange()
    for run in shown.runs:
        run.times, run.timeline = Times(step_us=1000), records.timeline(500)
    plots = drawn(shown)
    assert "timeline" not in plots
    assert not any(" ms" in line for line in (*lines(shown), *texts(plots["pr"]), text(shown)))
    assert "nothing is said of time" in text(shown)


def test_the_chart_does_not_hide_that_the_results_changed():
    shown = pair([steady(1)], [], checks=[Check(name="loss.json", passed=False, outcome="changed")])
    assert any("results changed" in line for line in texts(drawn(shown)["pr"]))
