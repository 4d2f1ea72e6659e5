import random

import pytest

from syncbench._events import Location
from syncbench._gate.baseline import Ignore
from syncbench._gate.budgets import updated
from syncbench._gate.verdict import judge
from syncbench._gate.wording import remarks
from syncbench._record.result import Check, Race
from tests.gate.runs import baseline_of, every, in_format_1, run_of, sync, verdict_of

LOSS, NORM, MOVE = sync("loss.item()"), sync("norm.item()"), sync("p.cuda()")
IN_LIBRARY = sync("if flag:", "lib/trainer.py")
PLACE = Location("train.py", 1, "train")

# What the baseline's run did, what the new run does, and format 1's exit code and findings.
SCENARIOS = {
    "nothing changed": (run_of([LOSS]), run_of([LOSS]), 0, ["same"]),
    "the line moved": (run_of([LOSS]), run_of([sync("loss.item()", line=99)]), 0, ["same"]),
    "more steps": (
        run_of(every(4, NORM, besides=[LOSS])),
        run_of(every(4, NORM, besides=[LOSS]), 99),
        0,
        ["same"] * 2,
    ),
    "another layer": (run_of([], setup=[MOVE] * 2), run_of([], setup=[MOVE] * 4, teardown=[NORM]), 0, []),
    "a larger checkpoint": (run_of(every(4, NORM)), run_of(every(4, NORM, NORM)), 0, ["same"]),
    "a periodic site fires more often": (run_of(every(6, NORM)), run_of(every(2, NORM)), 0, ["same"]),
    "a new site": (run_of([]), run_of([LOSS]), 1, ["new"]),
    "a new periodic site": (run_of([]), run_of(every(5, LOSS)), 1, ["new"]),
    "a higher count": (run_of([LOSS]), run_of([LOSS, LOSS]), 1, ["higher"]),
    "a second line with the same text": (
        run_of([LOSS]),
        run_of([LOSS, sync("loss.item()", line=9)]),
        1,
        ["higher"],
    ),
    "one site pays for another": (
        run_of([LOSS, LOSS, NORM]),
        run_of([LOSS, NORM, NORM]),
        1,
        ["lower", "higher"],
    ),
    "one site replaces another": (run_of([LOSS]), run_of([NORM]), 1, ["gone", "new"]),
    "a set-up site enters the loop": (run_of([], setup=[MOVE] * 99), run_of([MOVE]), 1, ["new"]),
    "a periodic site becomes steady": (run_of(every(4, LOSS)), run_of([LOSS]), 1, ["higher"]),
    "a steady site gains bursts": (run_of([LOSS]), run_of(every(9, LOSS, besides=[LOSS])), 1, ["higher"]),
    "a steady site becomes periodic": (run_of([LOSS]), run_of(every(4, LOSS)), 0, ["lower"]),
    "its bursts outweigh the gain": (run_of([LOSS]), run_of(every(4, *[LOSS] * 5)), 1, ["higher"]),
    "a lower count": (run_of([LOSS, LOSS]), run_of([LOSS]), 0, ["lower"]),
    "too short for a periodic site": (run_of(every(5, LOSS)), run_of(every(5, LOSS), 3), 0, ["gone"]),
    "too short for a steady state": (run_of([LOSS]), run_of([LOSS, NORM], 1), 1, []),
    "the loop never ran": (run_of([LOSS]), run_of([], 0), 1, []),
    "a step means something else": (run_of([LOSS] * 2), run_of([LOSS], basis="module"), 1, []),
    "no steps, the same": (run_of([], 0, setup=[LOSS]), run_of([], 0, setup=[LOSS]), 0, ["same"]),
    "no steps, one more": (run_of([], 0, setup=[LOSS]), run_of([], 0, setup=[LOSS] * 2), 1, ["higher"]),
    "one step, another layer": (run_of([], 1, setup=[MOVE]), run_of([], 1, setup=[MOVE] * 2), 0, []),
    "one step, a new site after it": (run_of([], 1), run_of([], 1, teardown=[LOSS]), 1, ["new"]),
    "two ranks, the same": (run_of([LOSS], ranks=2), run_of([LOSS], ranks=2), 0, ["same"]),
    "two ranks, one more": (run_of([LOSS], ranks=2), run_of([LOSS] * 2, ranks=2), 1, ["higher"]),
    "fewer ranks hide a rise": (run_of([LOSS], ranks=2), run_of([LOSS] * 2), 1, []),
    "an allowed site": (run_of([]), run_of([sync("loss.item()", allowed="logging")]), 0, ["allowed"]),
    "it is no longer allowed": (run_of([sync("loss.item()", allowed="logging")]), run_of([LOSS]), 1, ["new"]),
    "the same text in another function": (
        run_of([LOSS]),
        run_of([sync("loss.item()", function="f")]),
        0,
        ["same"],
    ),
    "a crash": (run_of([LOSS]), run_of([], partial=True), 3, []),
    "no use of the device": (run_of([LOSS]), run_of([], used_device=False), 1, []),
    "a race": (run_of([]), run_of([], races=[Race(earlier=PLACE, later=PLACE, count=1)]), 1, []),
    "a failed check": (run_of([]), run_of([], checks=[Check(name="c", passed=False)]), 1, []),
    "an expected failure": (
        run_of([]),
        run_of([], checks=[Check(name="c", passed=False, expected=True)]),
        0,
        [],
    ),
    "an unexpected pass": (
        run_of([]),
        run_of([], checks=[Check(name="c", passed=True, expected=True)]),
        1,
        [],
    ),
}

# These runs have no loops in their source, as a case has none, so their steps are the loop.
OTHERWISE_TODAY = {
    "another layer": (0, ["ungated"]),
    "a larger checkpoint": (1, ["higher"]),  # which is made of reads, and of the same model
    "a periodic site fires more often": (1, ["higher"]),
}


@pytest.mark.parametrize("format", [1, 3])
@pytest.mark.parametrize("name", SCENARIOS)
def test_scenarios(name, format):
    before, after, exit_code, statuses = SCENARIOS[name]
    verdict = judge(in_format_1(before), {"program": after})
    if format == 3:
        exit_code, statuses = OTHERWISE_TODAY.get(name, (exit_code, statuses))
        verdict = verdict_of(before, after)
    assert verdict.exit_code == exit_code
    assert sorted(finding.status for finding in verdict.runs[0].findings) == sorted(statuses)


@pytest.mark.parametrize(
    ("after", "exit_code"),
    [
        (run_of(every(4, NORM, besides=[LOSS]), 33, setup=[MOVE]), 0),
        (run_of([LOSS], setup=[MOVE] * 2), 1),
        (run_of([LOSS], setup=[MOVE], teardown=[sync("save()")]), 1),
        (run_of(lambda number: [LOSS] * (2 if number == 1 else 1), setup=[MOVE]), 1),
    ],
)
def test_all_phases_on_request(after, exit_code):
    before = run_of(every(4, NORM, besides=[LOSS]), setup=[MOVE])
    assert verdict_of(before, after, all_phases=True).exit_code == exit_code
    assert judge(in_format_1(before, all_phases=True), {"program": after}).exit_code == exit_code
    assert verdict_of(before, after).exit_code == 0


@pytest.mark.parametrize(
    ("was", "remark"),
    [
        ({"lib": "1.0"}, "in an upgraded dependency: lib 1.0 in the baseline, 2.0 now"),
        ({}, "in a new or upgraded dependency: lib 2.0, which the baseline does not list"),
        ({"lib": "2.0+cu130"}, ""),
    ],
)
def test_a_new_site_in_a_dependency_fails_and_says_whether_it_was_upgraded(was, remark):
    verdict = verdict_of(run_of([], libraries=was), run_of([IN_LIBRARY], libraries={"lib": "2.0"}))
    assert (verdict.exit_code, "".join(remarks(verdict.having("new")[0]))) == (1, remark)


def test_all_phases_covers_the_teardown_of_a_periodic_site():
    before, after = (run_of(every(4, NORM), 13, teardown=[NORM] * count) for count in (0, 200))
    assert verdict_of(before, after, all_phases=True).exit_code == 1


@pytest.mark.parametrize(
    ("path", "exit_code"),
    [
        ("lib", 0),
        ("lib/", 0),
        ("lib\\trainer.py", 0),
        ("lib/*.py", 0),
        ("li", 1),
        ("trainer.py", 1),
        ("/", 1),
    ],
)
def test_ignoring_by_path(path, exit_code):
    ignore = [Ignore(path=path, reason="upstream")]
    assert verdict_of(run_of([]), run_of([IN_LIBRARY]), ignore=ignore).exit_code == exit_code
    assert verdict_of(run_of([]), run_of([IN_LIBRARY, LOSS]), ignore=ignore).exit_code == 1


def test_updating_one_case_keeps_the_others_and_drops_its_vanished_variants():
    runs = dict.fromkeys(["a/old", "a/before", "b/before", "program/before"], run_of([LOSS]))
    baseline = updated(updated(baseline_of(run_of([])), runs), {"a/before": run_of([])})
    assert sorted(baseline.runs) == ["a/before", "b/before", "program", "program/before"]
    verdict = judge(baseline, {"b/before": run_of([LOSS]), "b/renamed": run_of([LOSS])})
    assert (verdict.exit_code, verdict.unlisted) == (1, ["b/renamed"])


@pytest.mark.parametrize("make", [in_format_1, baseline_of])
def test_with_only_the_statements_to_go_by_a_read_that_was_put_off_still_takes_over(make):
    baseline = make(run_of([sync("total += loss.item()")]))
    reads = ["print(float(total))", "print(float(norm))", "assert loss.isfinite()"]
    verdicts = [judge(baseline, {"program": run_of(every(4, sync(read)))}) for read in reads]
    assert [verdict.exit_code for verdict in verdicts] == [0, 1, 1]


def test_statements_that_were_one_while_their_texts_were_hidden_still_pass():
    hidden = [sync('log(x.item(), key="***")', line=line) for line in (1, 2, 3)]
    shown = [sync(f'log(x.item(), key="{key}")') for key in ("attention_mask", "***", "***2")]
    assert verdict_of(run_of(hidden), run_of(shown)).exit_code == 0
    assert verdict_of(run_of(hidden[:2]), run_of(shown)).exit_code == 1


def test_a_child_that_was_not_watched_fails_unless_it_is_ignored():
    run = run_of([], unwatched=["evaluate.py"])
    verdict = verdict_of(run_of([]), run)
    assert (verdict.exit_code, verdict.is_sound) == (1, False)
    assert verdict_of(run_of([]), run, ignore=[Ignore(path="evaluate.py", reason="CPU")]).exit_code == 0


def test_a_run_that_undercounts_fails_and_is_no_baseline():
    verdict = verdict_of(run_of([sync("torch.cuda.synchronize()")]), run_of([], undercounts=True))
    assert (verdict.exit_code, verdict.is_sound, verdict.having("gone")) == (1, False, [])


@pytest.mark.parametrize("seed", range(60))
def test_properties_on_random_programs(seed):
    chance = random.Random(seed)
    statements = [f"x{index}.item()" for index in range(6)]
    plan = [(chance.choice(statements), chance.choice([1, 1, 3, 4])) for _ in range(chance.randrange(8))]
    ranks = chance.choice([1, 2])

    def run(plan):
        """Lines, order, the number of steps and set-up all vary, and none of them may matter."""
        lines = chance.sample(range(1, 999), len(plan))
        placed = [(sync(text, line=line), period) for (text, period), line in zip(plan, lines, strict=True)]
        chance.shuffle(placed)
        setup = [MOVE] * chance.randrange(4)

        def step(number):
            return [each for each, period in placed if number % period == 0]

        return run_of(step, chance.randrange(8, 30), setup=setup, ranks=ranks)

    baseline = (in_format_1 if seed % 2 else baseline_of)(run(plan))
    assert judge(baseline, {"program": run(plan)}).exit_code == 0
    fewer = chance.sample(plan, chance.randint(0, len(plan)))
    assert judge(baseline, {"program": run(fewer)}).exit_code == 0
    assert judge(baseline, {"program": run([*fewer, ("new.item()", chance.choice([1, 4]))])}).exit_code == 1
    repeated = chance.choice(statements)
    others = [entry for entry in fewer if entry[0] != repeated]
    own = [entry for entry in plan if entry[0] == repeated]
    assert judge(baseline, {"program": run([*others, *own, (repeated, 1)])}).exit_code == 1
