"""The loops that a profile finds, and what it says of each."""

from syncbench._diff.diff import diff
from syncbench._record.merge import as_rank, merge_ranks
from tests.gate.programs import profiled, whole

ROLLOUTS = whole("""
    ...
    for iteration in range(3):
        for _ in range(16):
            model(batch()).sum().item()
        for minibatch in range(4):
            loss = update()
            for _ in range(2):
                read(loss)
    model.bias.item()
""")


def summary(run):
    return [(loop.role, loop.passes, run.syncs_per_pass(loop), run.syncs_in(loop)) for loop in run.loops]


def test_each_loop_has_its_passes_syncs_and_modelled_time():
    run = profiled(ROLLOUTS)
    assert summary(run) == [("outer", 3, 0, 0), ("model", 48, 1, 48), ("steps", 12, 2, 24)]
    outer, rollout, training = run.loops
    assert (run.busiest_loop, rollout.parent, rollout.visits) == (rollout, outer.id, 3)
    assert ROLLOUTS.splitlines()[rollout.location.line - 1].strip() == "for _ in range(16):"
    assert 0 < rollout.saving.per_step_us < rollout.pass_us < training.pass_us < outer.pass_us
    assert [site.paces for site in run.sites if "bias" in site.statement] == [[]]
    assert summary(merge_ranks([as_rank(run, 0), as_rank(run, 1)]))[1] == ("model", 48, 2, 96)


def test_step_at_marks_steps_with_no_edit():
    line = ROLLOUTS.splitlines().index("for iteration in range(3):") + 1
    run = profiled(ROLLOUTS, step_at=f"train.py:{line}")
    assert (run.steps, run.step_basis, run.syncs_per_step) == (3, "marked", 24)
    assert profiled(ROLLOUTS, step_at=f"train.py:{line}", max_updates=2).steps == 2
    assert any("never reached" in note for note in profiled(ROLLOUTS, step_at="other.py:1").notes)


def test_compare_follows_a_refactoring_but_not_a_move_to_another_loop():
    before = profiled(ROLLOUTS)
    renamed = ROLLOUTS.replace("read(", "to_number(").replace("iteration", "epoch").replace("model", "policy")
    change = diff(before, profiled(renamed, file="ppo.py"))
    assert change.having("same") == change.changes
    assert [(was.role, now.role) for was, now in change.loops] == [(loop.role,) * 2 for loop in before.loops]
    moved = ROLLOUTS.replace("read(", "to_number(").replace("to_number(loss)", "pass")
    moved = moved.replace("sum().item()", "sum().item(); to_number(model.bias)")
    assert [each.site.function for each in diff(before, profiled(moved)).having("added")] == ["to_number"]
