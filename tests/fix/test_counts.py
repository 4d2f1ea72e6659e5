"""The verdict on the counts, for edits that move lines."""

import pytest

from syncbench._events import Location
from syncbench._fix.changes import Define, Insert
from syncbench._fix.counts import Counts
from syncbench._fix.files import Files
from syncbench._fix.proposals import Proposal
from syncbench._fix.rewrite import Edit
from syncbench._record.result import Race, Run, Site

LOOP, EDITED, OTHER = 1, 2, 3
"""Lines before the edit, which adds one line above them and one, `ADDED`, below."""
ADDED = 5


def site(line, count):
    return Site(
        kind="read", op=None, file="a.py", repository_path="a.py", line=line, function="f", count=count
    )


def race(line):
    where = Location("a.py", line, "f", repository_path="a.py")
    return Race(earlier=where, later=where, count=1)


def run(sites, **fields):
    return Run(name="a", variant="", source="sim", steps=6, sites=sites, checks=[], **fields)


@pytest.fixture
def judged(tmp_path):
    def judge(after, *, defers=False, **before):
        (tmp_path / "a.py").write_text("for x in xs:\n    edited()\n    other()\n")
        files = Files(tmp_path.resolve(), ["a.py"])
        loop = files.open("a.py").statement_at(LOOP)
        edit = Edit("", [Define(loop, "import torch"), Insert(loop, "read()")], defers=defers)
        proposal = Proposal("", edit, [site(EDITED, 6)])
        earlier = run([site(EDITED, 6), site(OTHER, 2)], **before)
        return Counts(earlier, after, files, files.patched(edit.changes)), proposal

    return judge


def test_a_site_that_only_changed_its_line_is_the_same_site(judged):
    counts, proposal = judged(run([site(OTHER + 1, 2)]))
    assert (counts.fall(proposal), counts.successor([proposal])) == (6, None)


def test_a_wait_that_moves_is_found_though_the_total_falls(judged):
    counts, proposal = judged(run([site(OTHER + 1, 3)]))
    assert counts.successor([proposal]).line == OTHER + 1


@pytest.mark.parametrize(("defers", "fall", "has_heir"), [(True, 5, False), (False, 6, True)])
def test_only_an_edit_that_puts_off_a_read_may_add_one(judged, defers, fall, has_heir):
    counts, proposal = judged(run([site(OTHER + 1, 2), site(ADDED, 1)]), defers=defers)
    assert (counts.fall(proposal), bool(counts.successor([proposal]))) == (fall, has_heir)


@pytest.mark.parametrize(("line", "is_new"), [(OTHER + 1, False), (EDITED + 1, True)])
def test_races_and_stalls_count_against_an_edit_only_if_they_are_new(judged, line, is_new):
    after = run([], races=[race(line)], stalls=[site(line, 6)])
    counts, _ = judged(after, races=[race(OTHER)], stalls=[site(OTHER, 6)])
    assert (bool(counts.new_race()), bool(counts.new_stall())) == (is_new, is_new)
