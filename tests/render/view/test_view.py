"""What reports say, read from the piped terminal report unless the medium is the point."""

import pytest
from msgspec.structs import replace

from syncbench._record.result import Case, Check, Loop, Rank, Saving
from tests.render import media, records
from tests.render.media import lines, verdict
from tests.render.records import pair, result, run, site, steady

SAME = Check(name="losses", passed=True, outcome="same")


def as_case(*runs):
    return result(*runs, cases=[Case(name="train.py")])


def check(passed, **fields):
    return Check(name="weights", passed=passed, **fields)


def after(*sites, **fields):
    return run(*sites, variant="after", **fields)


@pytest.mark.parametrize("form", records.FORMS)
def test_the_three_media_say_the_same(form):
    shown = records.FORMS[form]()
    markdown, html = media.markdown_page(shown), media.html_page(shown)
    assert verdict(shown) in markdown.text
    assert verdict(shown) in html.text
    figures = [[cell.strip() for cell in row[1:]] for row in html.rows]
    # Markdown has further rows, for headings and for what it folds.
    assert all(row in [row[1:] for row in markdown.rows] for row in figures)
    words = set(media.printed(shown, top=0).split())
    assert all(set(cell.split()) <= words for row in figures for cell in row)


@pytest.mark.parametrize(
    ("shown", "sentence"),
    [
        (
            records.case(),
            "Syncs per step fall from 2 to 0 (predicted); checks pass, apart from 1 expected failure.",
        ),
        (
            records.comparison(),
            "Syncs per update fall from 2 to 0 (2.6 to 0.57 on average; 70 to 54 in all; predicted), "
            "with none added; "
            "the results are the same (parameters).",
        ),
        (
            records.program(),
            "2 syncs in a typical update (2.6 on average), and 70 syncs at 3 sites in all (predicted); "
            "1 race found.",
        ),
        (
            records.trace(),
            "3 syncs per step: "
            "6 syncs at 2 sites over 2 ranks (observed) blocked the host for 31.4 ms in all (measured); "
            "removing them would save 5.2 ms per step (estimated).",
        ),
        (
            pair([steady(1)], [steady(1, line=9)]),
            "No change: 1 sync per step before and after (10 in all; predicted); results not checked.",
        ),
        (
            as_case(run(steady(1)), after(steady(1, "print(loss)", line=9))),
            "No change in the count: 1 sync per step before and after (predicted); "
            "the wait only moved from train.py:7 to train.py:9; results not checked.",
        ),
        (
            pair([steady(1)], [steady(1), steady(2, "print(loss)")], source="cuda"),
            "Syncs per step rise from 1 to 3 (10 to 30 in all; before predicted, after observed), "
            "with 1 site added; results not checked.",
        ),
        (
            pair(
                [steady(2)],
                [steady(1, steps=50)],
                steps=50,
                checks=[SAME, check(True, outcome="not deterministic")],
            ),
            "Syncs per step fall from 2 to 1 (predicted), with none added; "
            "results not deterministic (weights).",
        ),
        (
            as_case(run(checks=[check(False, expected=True)]), after(checks=[check(True)])),
            "No change: 0 syncs per step before and after (predicted); "
            "after passes weights, which before fails; "
            "checks pass, apart from 1 expected failure.",
        ),
        (
            as_case(run(steady(1)), after(checks=[check(False)])),
            "Syncs per step fall from 1 to 0 (predicted); 1 check failed.",
        ),
        (
            as_case(run(checks=[check(True, expected=True)])),
            "No syncs in 10 steps (predicted); 1 check did not go as intended.",
        ),
        (
            pair([site(5)], [], steps=0, checks=[SAME, check(False, outcome="changed")]),
            "Syncs fall from 5 to 0 (predicted), with none added; but the results changed (weights).",
        ),
        (
            pair([steady(1), site(90, "a()", phases={"setup": 90})], [steady(2)]),
            "Syncs per step rise from 1 to 2 (but 100 to 20 in all; predicted), though 1 site grew; "
            "results not checked.",
        ),
        (
            pair([steady(1), site(90, "a()", phases={"setup": 90})], [steady(1)]),
            "Syncs fall from 100 to 10 (still 1 per step; predicted), with none added; results not checked.",
        ),
        (as_case(run(steady(1)), after(partial=True)), "No verdict: after did not finish."),
        (as_case(run(steady(1)), after(used_device=False)), "No verdict: after never used the device."),
        (result(run(used_device=False)), "Nothing to count: the device was never used."),
        (
            result(run(used_device=False, source="trace")),
            "Nothing to count: the trace holds no calls to a GPU.",
        ),
        (
            as_case(run(steady(1)), after()),
            "Syncs per step fall from 1 to 0 (predicted); results not checked.",
        ),
        (result(run(site(5))), "0.5 syncs per step, and 5 syncs at 1 site in all (predicted)."),
        (result(run(site(5), steps=0, partial=True)), "Partial result: 5 syncs at 1 site (predicted)."),
    ],
)
def test_the_verdict(shown, sentence):
    assert verdict(shown) == sentence


def test_a_case_lists_the_site_with_the_most_to_gain_first():
    sites = [site(file=f"saves_{us}.py", saving=Saving(per_step_us=us)) for us in (1, 9)]
    shown = media.printed(as_case(run(*sites)))
    assert shown.index("saves_9.py") < shown.index("saves_1.py")


def test_several_cases_get_one_verdict_and_a_shared_note_once():
    runs = [run(steady(1)), after(), run(name="b"), after(steady(1), name="b")]
    shown = result(*(replace(one, notes=["It ran eagerly."]) for one in runs))
    assert verdict(shown) == "Fewer syncs in 1 of 2 comparisons, and more in 1 (predicted)."
    assert lines(shown).count("It ran eagerly.") == 1


def test_fewer_syncs_with_the_same_waiting_is_called_a_move():
    before = [steady(1, blocked_us=9_000), steady(1, "log(x)", line=9, blocked_us=100)]
    shown = pair(before, [steady(1, "log(x)", line=9, blocked_us=9_000)])
    assert "but most of the waiting only moved to train.py:9" in verdict(shown)
    assert "but most of the waiting remains, at train.py:9" in verdict(as_case(*shown.runs))


def test_a_case_shows_each_variant_and_why_it_waits():
    assert {
        "before 2 20.2 ms 20.3 ms 2 passed",
        "reverted 0 290 µs 20.1 ms 1 passed, 1 expected failure",
        "- after: per call 0.015× (0.014 to 0.016), faster",
        "cases/average.py:31 before 2 19.9 ms 240 µs",
        "if self.n_averaged == 0:",
        "checkpoints load expected failure reverted",
        "int8 0.422",
    } <= set(lines(records.case()))
    assert "torch.where" in media.printed(records.case())


def test_a_program_shows_phases_that_add_up_and_the_users_line():
    shown = lines(records.program())
    assert {
        "It ran 16 micro-batches and 8 updates (1 skipped). "
        "Syncs by phase: set-up 47, first update 2, steady 14, periodic 4, teardown 3.",
        "total 2 70",
        "4 periodic (at updates 2, 4, 6 and 8)",
        "read by aten::item in _run_epoch",
        "transformers, called from train.py:40: trainer.train()",
        "allowed: logging needs the number",
        "train.py:21 8",
        'downloaded at train.py:20: host = loss.to("cpu", non_blocking=True)',
    } <= set(shown)


def test_unknown_times_are_absent_and_never_zero():
    assert "blocked" not in media.printed(records.program())
    assert "train.py:9 1 10 –" in lines(result(run(steady(1, blocked_us=5), steady(1, line=9))))
    assert "total 2 20 –" in lines(result(run(steady(1, blocked_us=5), steady(1, line=9))))


def test_a_trace_ranks_sites_by_time_saved_not_by_time_blocked():
    shown = lines(records.trace())
    cheap, dear = "aten::item in loss 2 5 ms 1.25 ms 1.2 ms", "aten::index in forward 4 26.4 ms 6.6 ms 35 µs"
    assert shown.index(cheap) < shown.index(dear)
    assert {
        "if removed, the wait moves to aten::item in loss",
        "doubtful saving: it rests on NCCL durations",
        "2 in each of steps 551 and 552",
        "ranks differ: 2 on rank 0 and 0 on rank 1",
        "1 2 2 13.2 ms 30 ms 12 ms 42 ms",
    } <= set(shown)


def test_a_trace_with_no_steps_has_no_figures_per_step():
    saving = Saving(per_step_us=40)
    shown = result(run(site(blocked_us=90, saving=saving), source="trace", steps=1, saving=saving))
    assert "per step" not in media.printed(shown)


def test_the_rank_that_differs_is_named():
    counts = {0: 10, 1: 10, 2: 30, 3: 10}
    ranks = [Rank(rank=rank, steps=10, syncs=count) for rank, count in counts.items()]
    assert "Ranks differ: rank 2 does not sync as the rest do." in lines(
        result(run(site(60, ranks=counts), ranks=ranks))
    )


def test_micro_batches_that_reached_no_update_and_a_failure_are_warned_of():
    loop = Loop(micro_batches=7, updates=2, leftover_micro_batches=1)
    shown = media.printed(result(run(training=loop, partial=True, failure="it was killed")))
    assert "Warning: 1 micro-batch never reached an update." in shown
    assert "Partial result: it was killed." in shown


def test_a_comparison_accounts_for_every_sync():
    shown = lines(records.comparison())
    assert {"transformers/trainer.py:1843 removed 16 0", "2 other sites same 54 54", "total 70 54"} <= set(
        shown
    )


def test_sides_that_accumulate_differently_are_shown_per_update():
    def side(updates, variant):
        loop = Loop(micro_batches=16, updates=updates)
        return run(steady(1, steps=16), steps=16, step_basis="marked", training=loop, variant=variant)

    shown = result(side(16, "before"), side(4, "after"))
    assert verdict(shown).startswith("Syncs per update rise from 1 to 4")
    assert "accumulate differently" in lines(shown)[2]
