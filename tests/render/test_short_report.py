"""Reports that fit a screen, and `--top`."""

import random
import re

import pytest

from syncbench._events import Location
from syncbench._record import store
from syncbench._record.result import CallPath, Environment
from tests.render import media, records
from tests.render.media import lines
from tests.render.records import pair, result, run, site, steady
from tests.support import syncbench

TRAIN = Location("train.py", 40, "<module>", "trainer.train()")
SAVE = [Location("torch/storage.py", 264, "cpu"), Location("torch/serialization.py", 900, "_save"), TRAIN]


def many_sites(count, seed=0):
    rng, packages = random.Random(seed), ["trl", "transformers", "peft", "accelerate", "datasets"]
    return [
        steady(
            rng.randint(1, 9), f"x{n}.item()", file=f"{rng.choice(packages)}/part.py", line=n, caller=TRAIN
        )
        for n in range(count)
    ]


def copies():
    moving = Location("torch/nn/modules/module.py", 930, "_apply")
    return [
        site(900, "t.to(device)", kind="upload", file=moving.file, stack=[moving], phases={"setup": 900}),
        site(60, "copy_()", kind="download", file="torch/storage.py", stack=SAVE, phases={"periodic": 60}),
    ]


def shown_sites(text):
    return re.findall(r"^  (\w+/part\.py:\d+) ", text, re.MULTILINE)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("width", [None, 100])
def test_a_long_report_fits_a_screen_and_its_rows_add_up(seed, width):
    shown = result(run(*many_sites(53, seed), *copies(), environment=records.SIMULATED))
    text = media.printed(
        shown, **{"width": width, "force_terminal": True, "color_system": None} if width else {}
    )
    assert 30 < len(text.splitlines()) <= 40
    *rows, total = [int(n.replace(",", "")) for n in re.findall(r" \d+ +([\d,]+)$", text, re.MULTILINE)]
    assert sum(rows) == total == shown.runs[0].syncs
    assert f"{53 - len(shown_sites(text))} more sites" in text
    assert text.count("trainer.train()") <= 1


@pytest.mark.parametrize(("top", "count"), [(1, 1), (20, 20), (0, 53), (99, 53)])
def test_top_shows_that_many_of_the_busiest(top, count):
    sites = many_sites(53)
    text = media.printed(result(run(*sites)), top=top)
    by_label = {one.label: one.count for one in sites}
    assert sorted(by_label[label] for label in shown_sites(text)) == sorted(by_label.values())[-count:]
    assert ("more sites" in text) == (count < 53)


def test_the_line_that_most_sites_are_called_from_is_quoted_once():
    assert media.printed(result(run(*many_sites(53))), top=0).count("trainer.train()") == 1


def test_a_narrow_terminal_drops_asides_and_counts_them_but_keeps_warnings_and_switches():
    notes = [f"A note on times, number {n}." for n in range(20)]
    crowded = run(lightning_site(), *many_sites(9), notes=[*notes, "It ran eagerly."], notes_on_times=notes)
    options = {"force_terminal": True, "color_system": None}
    short, whole = (media.printed(result(crowded), top, **options).splitlines() for top in (None, 0))
    assert len(short) <= 40
    assert short[-2:] == ["It ran eagerly.", f"{len(whole) - len(short) + 1} more lines; --top 0 shows all."]
    assert "prog_bar=True" in "".join(short)


def test_sites_of_one_package_or_function_stand_together():
    own = [steady(n, line=n, function=name) for n, name in ((9, "step"), (5, "log"), (2, "step"))]
    shown = lines(result(run(*own, steady(7, file="trl/part.py", caller=TRAIN))))
    order = ["step in train.py", "train.py:9 9 90", "train.py:2 2 20"]
    order += ["trl, called from train.py:40: trainer.train()", "trl/part.py:7 7 70", "log in train.py"]
    assert sorted(order, key=shown.index) == order


def test_set_up_and_checkpoint_copies_take_one_line_until_they_are_asked_for():
    shown = result(run(steady(1), *copies()))
    assert "set-up and checkpoint copies at 2 sites 0 960" in lines(shown)
    assert "--top 0 shows all" in media.printed(shown)
    assert "torch/storage.py:7" not in media.printed(shown)
    for whole in (media.printed(shown, top=0), media.markdown_page(shown).text, media.html_page(shown).text):
        assert "torch/storage.py:7" in whole


def test_the_largest_site_is_shown_though_it_ranks_last():
    largest = site(5000, "beam.item()", phases={"teardown": 5000})
    assert "beam.item()" in media.printed(result(run(*many_sites(30), largest)))


def test_a_script_with_no_loop_shows_its_copies():
    assert "t.to(device)" in media.printed(result(run(site(phases={"setup": 10}), *copies(), steps=0)))


def test_a_short_comparison_never_folds_an_added_site_behind_removed_ones():
    added = site(1, "extra.cuda()", kind="upload", phases={"setup": 1})
    assert "extra.cuda()" in media.printed(pair(many_sites(30), [added]), top=1).partition("remain")[0]


def lightning_site():
    def path(*frames):
        plumbing = Location("lightning_utilities/core/apply_func.py", 66, "apply_to_collection")
        folder = "lightning/pytorch/trainer/connectors/logger_connector"
        return [here, plumbing, *(Location(f"{folder}/{file}", *rest) for file, *rest in frames), TRAIN]

    here = Location("lightning/fabric/utilities/apply_func.py", 134, "to_item")
    bar = path(("result.py", 492, "metrics"), ("logger_connector.py", 213, "on_batch_end"))
    logger = path(
        ("logger_connector.py", 119, "log_metrics"), ("logger_connector.py", 173, "update_train_step_metrics")
    )
    rare = path(("logger_connector.py", 50, "teardown"))
    paths = [CallPath(stack=stack, count=n) for stack, n in ((bar, 80), (logger, 19), (rare, 1))]
    return steady(10, file=here.file, line=134, function="to_item", caller=TRAIN, stack=bar, paths=paths)


def test_a_site_names_the_frames_that_explain_most_of_its_syncs_and_a_switch_for_each():
    text = media.printed(result(run(lightning_site())))
    assert "via result.py:492 in metrics (80%) and logger_connector.py:119 in log_metrics (19%)" in text
    assert "teardown" not in text.partition("Sites")[2]
    assert text.index("prog_bar=True") < text.index("log_every_n_steps")
    assert "torch.where" not in text


def test_a_librarys_user_is_not_told_to_rewrite_it_but_its_author_is():
    assert "torch.where" not in media.printed(result(run(*many_sites(1))))
    assert "torch.where" in media.printed(result(run(steady(1, file="trl/part.py"))))


@pytest.mark.parametrize(("torch", "holds"), [("2.13.0+cpu", True), (None, True), ("2.15.0+cu132", False)])
def test_advice_holds_for_the_runs_release_of_torch(torch, holds):
    assigned = steady(1, "x[0] = 1.0", kind="upload", op="aten::copy_")
    text = media.printed(result(run(assigned, environment=Environment(torch=torch))))
    assert ("After torch 2.14, it no longer waits" in text) == holds


def test_the_commands_take_top_and_print_under_columns_0(tmp_path):
    store.save(result(run(*many_sites(30))), tmp_path / "a.json")
    for command in (["report", "a.json"], ["compare", "a.json", "a.json"]):
        finished = syncbench(*command, "--top", "17", cwd=tmp_path, env={"COLUMNS": "0"})
        assert len(shown_sites(finished.stdout)) == 17
    refused = syncbench("report", "a.json", "--top", "-1", cwd=tmp_path)
    assert (refused.returncode, refused.stdout) == (2, "")


def test_fix_is_offered_where_it_has_something_to_edit():
    def offers(found):
        return "syncbench fix -- python train.py" in media.printed(
            result(run(found, command=["python", "train.py"]))
        )

    assert offers(steady(1, repository_path="train.py"))
    assert not offers(*many_sites(1))
