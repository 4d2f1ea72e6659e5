import random
from collections import Counter

import pytest
from msgspec.structs import replace

from syncbench._diff.diff import diff, identity
from syncbench._events import Location
from syncbench._record.result import Environment, Loop
from tests.render.records import run, site, steady

NOWHERE = {"file": None, "line": None, "function": None, "statement": ""}


def statuses(before, after):
    return [(c.status, c.before.count, c.after.count) for c in diff(run(*before), run(*after)).changes]


@pytest.mark.parametrize(
    "edit", [{"line": 99}, {"kind": "download"}, {"op": None}, {"file": "src/loop.py"}, {"function": "fit"}]
)
def test_a_site_survives_an_edit_that_leaves_its_statement(edit):
    change = diff(run(site()), run(site(**edit)))
    assert [one.status for one in change.changes] == ["same"]
    assert change.outcome == "no change"


@pytest.mark.parametrize(
    "edit", [{"statement": "print(loss)"}, {"statement": "x.nonzero()", "kind": "shape"}]
)
def test_the_same_line_with_other_code_is_a_wait_that_moved(edit):
    assert statuses([site()], [site(**edit)]) == [("removed", 10, 0), ("added", 0, 10)]
    assert diff(run(site()), run(site(**edit))).outcome == "moved"


def test_the_sites_of_one_statement_are_added_up():
    before = [site(4), site(6, kind="upload"), site(5, caller=Location("main.py", 3, "main"))]
    assert statuses(before, [site(9)]) == [("changed", 15, 9)]


def test_a_copy_of_a_file_is_not_a_rename():
    assert statuses([site()], [site(), site(file="copy.py")]) == [("added", 0, 10), ("same", 10, 10)]


def test_a_statement_that_moves_between_two_living_files_is_not_a_rename():
    others = [site(1, "a()"), site(1, "b()", file="eval.py")]
    found = statuses([site(), *others], [site(file="eval.py"), *others])
    assert found[:2] == [("removed", 10, 0), ("added", 0, 10)]


def test_renamed_files_that_share_a_statement_keep_their_own_sites():
    def sites(first, second):
        return [
            site(1, file=first),
            site(5, "x()", file=first),
            site(2, file=second),
            site(6, "y()", file=second),
        ]

    assert {status for status, *_ in statuses(sites("a.py", "b.py"), sites("z.py", "c.py"))} == {"same"}


def test_a_moved_package_whose_files_all_share_a_statement():
    before, after = ([site(n + 1, file=f"{root}/m{n}.py") for n in range(200)] for root in ("old", "new"))
    assert {status for status, *_ in statuses(before, after)} == {"same"}


def test_hundreds_of_changed_sites_are_matched_without_weighing_each_pair():
    before = [site(statement=f"a{n}['x'].item()") for n in range(600)]
    after = [site(statement=f'{"ab"[n % 2]}{n}["x"].item()') for n in range(600)]
    assert Counter(status for status, *_ in statuses(before, after)) == dict.fromkeys(
        ["same", "added", "removed"], 300
    )


def test_a_function_name_alone_does_not_prove_a_rename():
    bare = {"statement": "", "function": "forward"}
    assert len(statuses([site(file="a.py", **bare)], [site(file="b.py", **bare)])) == 2
    assert len(statuses([site(file="x/a.py", **bare)], [site(file="y/a.py", **bare)])) == 1


def test_a_traced_site_matches_the_only_statement_of_its_function():
    assert statuses([site(statement="")], [site()]) == [("same", 10, 10)]
    assert len(statuses([site(statement="")], [site(), site(statement="print(x)")])) == 3


def test_sites_with_no_file_are_known_by_their_label():
    def traced(op, annotation):
        return site(op=op, annotation=annotation, **NOWHERE)

    assert identity(traced("aten::item", "Step#3")) == identity(traced("aten::item", "Step#41"))
    assert identity(traced("aten::item", "loss")) != identity(traced("aten::index", "loss"))


def test_longer_runs_are_compared_per_step():
    change = diff(run(steady(2)), run(steady(2, steps=30), steps=30))
    assert (change.outcome, change.changes[0].status) == ("no change", "same")
    assert "10 before, 30 after" in change.warnings[0]


def test_runs_without_phases_are_compared_by_their_means():
    thirds = run(site(1), site(1, "b()"), site(1, "c()"), steps=3)
    assert diff(thirds, run(site(10, "d()"))).outcome == "moved"


@pytest.mark.parametrize("basis", ["update", "marked"])
def test_sides_that_accumulate_differently_are_compared_per_update(basis):
    def side(updates):
        steps = updates if basis == "update" else 16
        loop = Loop(micro_batches=16, updates=updates)
        return run(steady(16 // steps, steps=steps), steps=steps, step_basis=basis, training=loop)

    change = diff(side(16), side(4))
    assert (change.before.count, change.after.count) == (16, 16)
    assert (change.before.per_step, change.after.per_step, change.outcome) == (1, 4, "more")
    assert "1 micro-batches per update before, 4 after" in change.warnings[-1]


def test_differences_that_can_change_the_figures_are_warned_of():
    before = run(environment=Environment(torch="2.13.0"))
    warnings = diff(before, run(source="cuda", environment=Environment(torch="2.14.1"))).warnings
    assert ["backend" in warnings[0], "torch version" in warnings[1], len(warnings)] == [True, True, 2]
    assert diff(before, run()).warnings == []


def test_the_site_that_inherits_the_blocked_time_is_found():
    before = run(site(blocked_us=9_000), site(statement="log(x)", blocked_us=100))
    assert diff(before, run(site(statement="log(x)", blocked_us=8_800))).successor.site.statement == "log(x)"
    assert diff(before, run(site(statement="log(x)", blocked_us=900))).successor is None
    assert diff(before, run(site(statement="log(x)"))).successor is None


def random_run(rng):
    def random_site():
        place = {"file": f"{rng.choice('ab')}/{rng.choice('xyz')}.py", "function": rng.choice("fg")}
        known = place | {"statement": rng.choice(["", "p()", "q()", "r()"]), "line": rng.randint(1, 50)}
        return site(rng.randint(1, 40), op=rng.choice(["a", "b"]), **NOWHERE if rng.random() < 0.1 else known)

    return run(*(random_site() for _ in range(rng.randint(0, 8))), steps=rng.choice([0, 7, 7, 9]))


def test_every_site_is_in_one_change_so_totals_add_up():
    rng = random.Random(0)
    for _ in range(500):
        before, after = random_run(rng), random_run(rng)
        changes = diff(before, after).changes
        assert sorted(id(s) for c in changes for s in c.before.sites) == sorted(map(id, before.sites))
        assert sorted(id(s) for c in changes for s in c.after.sites) == sorted(map(id, after.sites))
        assert sum(c.after.count - c.before.count for c in changes) == after.syncs - before.syncs


def test_swapping_the_sides_mirrors_the_diff():
    opposite = {"removed": "added", "added": "removed", "fewer": "more", "more": "fewer"}
    rng = random.Random(1)
    for _ in range(500):
        one, other = random_run(rng), random_run(rng)
        forward, backward = diff(one, other), diff(other, one)
        assert backward.outcome == opposite.get(forward.outcome, forward.outcome)
        mirrored = [
            (opposite.get(c.status, c.status), c.after.count, c.before.count) for c in forward.changes
        ]
        assert sorted(mirrored) == sorted((c.status, c.before.count, c.after.count) for c in backward.changes)


def test_shifting_reordering_and_moving_to_another_folder_change_nothing():
    rng = random.Random(2)
    for _ in range(300):
        before = random_run(rng)
        before.sites = [s for s in before.sites if not s.file or s.file.startswith("a/")]
        edited = [
            replace(s, file=f"new/{s.file}", line=s.line + 7, kind="unknown", op=None) if s.file else s
            for s in rng.sample(before.sites, len(before.sites))
        ]
        change = diff(before, replace(before, sites=edited))
        assert change.outcome == "no change"
        assert change.having("same") == change.changes
