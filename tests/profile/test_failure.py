"""Which of a program's processes make its result partial, and which one is blamed."""

import pytest

from syncbench._capture.journal import Status
from syncbench._profile.assembly import failure
from syncbench._profile.journals import Process
from syncbench._profile.supervisor import Ending
from syncbench._record.result import Run

ENDED = {"ended": True}
RAISED = {"ended": True, "error": "OSError"}
HELPER = {"is_child": True}


def rank(number, **status):
    return {"is_child": True, "is_rank": True, "rank": number, **status}


@pytest.mark.parametrize(
    ("statuses", "exit_code", "expected"),
    [
        ([ENDED, HELPER, HELPER | RAISED], 0, None),
        ([{}], 0, "the program did not reach its end: it was killed, or called os._exit"),
        ([ENDED, rank(1)], 0, "rank 1 did not reach its end: it was killed, or called os._exit"),
        ([RAISED, rank(0, **RAISED), rank(1)], 1, "rank 1 was lost, and rank 0 ended with OSError"),
        ([rank(0, **RAISED, failed_at=2), rank(1, **RAISED, failed_at=1)], 1, "rank 1 ended with OSError"),
        (
            [rank(0, **RAISED, lost_its_peer=True), rank(1, **RAISED, failed_at=1)],
            1,
            "rank 1 ended with OSError",
        ),
        ([ENDED | {"stopped_at_limit": True}], 1, None),
        ([ENDED, rank(0, **ENDED, stopped_at_limit=True)], 1, "the program exited with code 1"),
    ],
)
def test_failure(statuses, exit_code, expected):
    run = Run(name="", variant="", source="sim", steps=0, sites=[], checks=[])
    processes = [
        Process(pid, Status("sim", "3.11", "2.13", **{"is_child": False, **status}), run, [], *[None] * 3)
        for pid, status in enumerate(statuses)
    ]
    assert failure(Ending(0, exit_code, None), processes, hide=str) == expected
