"""What a comparison adds for its reviewer, once both sides have run."""

from collections.abc import Collection, Sequence

from syncbench._compare.bundle import untracked
from syncbench._compare.host_code import edits_host_code
from syncbench._compare.times import model_together
from syncbench._compare.workspace import Workspace, changed_among
from syncbench._record.result import Result
from syncbench._sandbox.git import Revision


def add_evidence(
    result: Result, space: Workspace, opened: Collection[str], revisions: Sequence[Revision] = ()
) -> None:
    """`opened` has the repository's files that the runs opened. A patch of our own has no `revisions`."""
    if len(result.runs) != 2:
        return
    result.untracked = untracked(space, opened)
    before, after = result.runs
    touches_host = bool(revisions) and any(
        not name.endswith(".py")
        or edits_host_code(name, [space.repository.text(side, name) for side in revisions], result.runs)
        for name in changed_among(set(opened), space.changed)
    )
    result.time_change = model_together(
        before, after, space.samples, space.job.options, edits_host_code=touches_host
    )
