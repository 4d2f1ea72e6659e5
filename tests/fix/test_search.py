from hypothesis import given
from hypothesis import strategies as st

from syncbench._fix.search import Failure, search
from tests.fix.bench import seeded

ITEMS = list(range(8))


def searched(fails):
    attempts = []

    def attempt(items):
        attempts.append(items)
        return fails(items) or items

    return search(ITEMS, attempt), attempts


def test_edits_that_all_hold_take_one_run():
    found, attempts = searched(lambda items: None)
    assert (found.kept, attempts) == (ITEMS, [ITEMS])


def test_edits_that_the_run_itself_blames_take_one_more():
    found, attempts = searched(lambda items: 2 in items and Failure("idle", [2, 5]))
    assert (found.rejected, len(attempts)) == ({2: "idle", 5: "idle"}, 2)


@seeded
@given(st.lists(st.sets(st.sampled_from(ITEMS), min_size=1, max_size=2), max_size=4))
def test_what_is_kept_held_together_and_what_is_rejected_did_not(clashes):
    def fails(items):
        return any(clash <= set(items) for clash in clashes) and Failure("clash")

    found, _ = searched(fails)
    assert sorted([*found.kept, *found.rejected]) == ITEMS
    assert (found.proof or []) == sorted(found.kept)
    assert not fails(found.kept)
    assert all(fails([*found.kept, item]) for item in found.rejected)
