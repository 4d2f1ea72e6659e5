import random
import tracemalloc

import pytest

from syncbench._events import Location, Note, RaceEvent, StepBegin, StepEnd, Sync, Wait
from syncbench._record.fold import Fold
from syncbench._record.merge import as_rank, merge_processes, merge_ranks

MARKS = {
    "(": lambda: StepBegin(basis="update"),
    ")": lambda: StepEnd(basis="update"),
    "<": lambda: StepBegin(basis="module"),
    ">": lambda: StepEnd(basis="module"),
    "|": lambda: StepEnd(basis="marked"),
}


def wait(name, **fields):
    return Wait(sync=Sync("read", "item", Location("train.py", ord(name), name)), **fields)


def events(script, rank=0):
    """A letter is a sync at the site of that name, and a bracket or a bar is a step's boundary."""
    for symbol in script.replace(" ", ""):
        event = MARKS[symbol]() if symbol in MARKS else wait(symbol)
        event.rank = rank
        yield event


def fold(*streams, warmed_up=False):
    folding = Fold(warmed_up)
    for stream in streams:
        for event in events(stream) if isinstance(stream, str) else stream:
            folding.add(event)
    return folding.run(name="train", variant="", source="sim")


def sites(run):
    return {site.function: site for site in run.sites}


def test_phases_stand_apart():
    run = fold("ss (ffa) (a) (a) (ap) (a) (a) t")
    assert {name: site.phases for name, site in sites(run).items()} == {
        "s": {"setup": 2},
        "f": {"first": 2},
        "a": {"first": 1, "steady": 5},
        "p": {"periodic": 1},
        "t": {"teardown": 1},
    }
    assert (run.steps, run.syncs_per_step, sites(run)["p"].periodic_steps) == (6, 1, [4])


def test_an_upload_before_a_step_and_a_log_after_it_belong_to_that_step():
    run = fold("u()l u()l u()l")
    assert [site.phases for site in run.sites] == [{"first": 1, "steady": 2}] * 2


def test_a_periodic_log_is_listed_at_the_update_that_it_follows():
    assert sites(fold("() ()l () ()l () ()l"))["l"].periodic_steps == [2, 4, 6]


@pytest.mark.parametrize("steps", range(3, 12))
@pytest.mark.parametrize("parity", [0, 1])
def test_every_second_step_is_periodic_however_long_the_run(steps, parity):
    run = fold("".join("(p)" if step % 2 == parity else "()" for step in range(steps)))
    assert run.syncs_per_step == 0


def test_a_short_last_update_does_not_lower_the_typical_count():
    assert fold("(aa) (aa) (aa) (a)").syncs_per_step == 2


def test_a_site_that_skips_only_the_first_step_is_steady():
    assert fold("() (a) (a)").syncs_per_step == 1


def test_an_unfinished_step_is_teardown():
    assert sites(fold("(a) (a) (a"))["a"].phases == {"first": 1, "steady": 1, "teardown": 1}


@pytest.mark.parametrize(
    ("script", "basis", "steps", "per_step"),
    [
        ("(<a><a>) (<a><a>) | (<a><a>) (<a><a>) |", "marked", 2, 4),
        ("(<a><a>) (<a><a>)", "update", 2, 2),
        ("(<a><a><a>", "module", 3, 1),
        ("aa", None, 0, 0),
    ],
)
def test_marks_override_updates_which_override_module_calls(script, basis, steps, per_step):
    run = fold(script)
    assert (run.step_basis, run.steps, run.syncs_per_step) == (basis, steps, per_step)


def test_a_warmed_up_run_has_no_first_step():
    run = fold("(ap) (a) (a) (a)", warmed_up=True)
    assert sites(run)["a"].phases == {"steady": 4}
    assert (sites(run)["p"].phases, sites(run)["p"].periodic_steps) == ({"periodic": 1}, [1])


def test_blocked_time_is_a_total_and_unknown_unless_every_wait_has_one():
    run = fold([wait("a", blocked_us=2.0), wait("a", blocked_us=3.0), wait("b", blocked_us=1.0), wait("b")])
    assert {name: site.blocked_us for name, site in sites(run).items()} == {"a": 5.0, "b": None}


def test_races_are_counted_and_notes_kept_once():
    race = RaceEvent(earlier=Location("a.py", 1, "f"), later=Location("a.py", 2, "f"))
    run = fold([race, race, Note(text="eager"), Note(text="eager")])
    assert ([race.count for race in run.races], run.notes) == ([2], ["eager"])


def test_ranks_add_their_counts_but_not_their_steps():
    run = fold(events("(a) (a)", rank=1), events("(ab) (ab)", rank=0))
    assert (run.steps, [(rank.rank, rank.syncs) for rank in run.ranks]) == (2, [(0, 4), (1, 2)])
    assert {name: site.ranks for name, site in sites(run).items()} == {"a": {0: 2, 1: 2}, "b": {0: 2}}


def test_hosts_merge_as_their_ranks_would_have():
    streams = ["s(a) (a)", "(ab) (ab)", "(a) (aa)"]
    together = fold(*(events(stream, rank) for rank, stream in enumerate(streams)))
    hosts = [as_rank(fold(streams[2]), 2), fold(events(streams[0], 0), events(streams[1], 1))]
    assert merge_ranks(hosts) == together


def test_a_helper_process_adds_its_syncs_but_no_steps():
    run = merge_processes([fold("<w><w><w><w>"), fold("(a) (a)")])
    assert (run.step_basis, run.steps, run.syncs) == ("update", 2, 6)


@pytest.mark.parametrize("warmed_up", [False, True])
def test_phases_add_up_whatever_the_events(warmed_up):
    chance = random.Random(0)
    for _ in range(500):
        alphabet = chance.choice(["abc()", "abc()<>", "ab()<>|", "a)"])
        script = "".join(chance.choices(alphabet, k=chance.randrange(60)))
        for name, site in sites(fold(script, warmed_up=warmed_up)).items():
            assert site.count == sum(site.phases.values()) == script.count(name), script
            assert bool(site.periodic_steps) == ("periodic" in site.phases), script


def test_memory_does_not_grow_with_the_steps():
    folding = Fold()

    def held_after(steps):
        for event in events("u(<a>)l u(<a>p)" * (steps // 2)):
            folding.add(event)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert held_after(200) + 2000 > held_after(2000)
    finally:
        tracemalloc.stop()


def test_a_site_shows_the_call_path_with_most_syncs_also_after_a_merge():
    place = Location("lib.py", 1, "to_item")
    logger, bar = ((place, Location("lib.py", line, "caller")) for line in (10, 20))

    def through(*stacks):
        return [Wait(sync=Sync("read", "item", place, stack=stack)) for stack in stacks]

    [site] = fold(through(logger, bar, bar, bar, logger)).sites
    assert [(tuple(path.stack), path.count) for path in site.paths] == [(bar, 3), (logger, 2)]
    assert tuple(site.stack) == bar
    [site] = merge_processes([fold(through(logger, bar, bar)), fold(through(logger, logger))]).sites
    assert (tuple(site.stack), [path.count for path in site.paths]) == (logger, [3, 2])
    assert fold(through(bar, bar)).sites[0].paths == []
