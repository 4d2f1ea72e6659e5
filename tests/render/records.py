"""Hand-built results, one of each form that the renderers serve."""

import msgspec

from syncbench._events import Excerpt, Location
from syncbench._record.result import (
    FORMAT,
    Case,
    Check,
    Environment,
    Figure,
    Loop,
    Panel,
    Race,
    Rank,
    Ratio,
    Result,
    Run,
    Saving,
    Series,
    Site,
    Span,
    SweepPoint,
    Table,
    Timeline,
    Times,
)

SIMULATED = Environment(python="3.11.9", torch="2.14.1", platform="Linux x86_64", gpu="A100")
NAN_FILTER = "if args.logging_nan_inf_filter and (torch.isnan(loss) or torch.isinf(loss)):"


def site(count=10, statement="total += loss.item()", **fields):
    known = {"kind": "read", "op": "aten::item", "file": "train.py", "line": 7, "function": "step"}
    return Site(count=count, statement=statement, **known | fields)


def steady(per_step, statement="total += loss.item()", steps=10, **fields):
    count = per_step * steps
    return site(count, statement, per_step=per_step, phases={"steady": count}, **fields)


def run(*sites, **fields):
    known = {"name": "train.py", "variant": "before", "source": "sim", "steps": 10, "checks": []}
    return Run(sites=list(sites), **known | fields)


def result(*runs, **fields):
    built = Result(format=FORMAT, runs=list(runs), **fields)
    return msgspec.convert(msgspec.to_builtins(built), Result)  # so that times are floats, as real ones are


def pair(before, after, **after_fields):
    return result(run(*before), run(*after, variant="after", **after_fields))


def timeline(wait_us, label="cases/average.py:31"):
    steps = [Span(start, start + 21_000) for start in (0, 21_000)]
    return Timeline(
        host_end_us=42_000 if wait_us else 900,
        waits=[Span(step.start_us + 300, step.start_us + 300 + wait_us, label) for step in steps if wait_us],
        device=[Span(step.start_us + 100, step.start_us + 20_100) for step in steps],
        steps=steps,
    )


def case():
    def variant(name, syncs, call_us, checkpoints_load=True, **times):
        statement = "if self.n_averaged == 0:"
        saving = Saving(per_step_us=240)
        found = steady(syncs, statement, file="cases/average.py", line=31, blocked_us=199_000, saving=saving)
        return run(
            *[found][:syncs],
            name="average",
            variant=name,
            environment=SIMULATED,
            checks=[
                Check(name="same weights", passed=True, detail="largest difference 0"),
                Check(name="checkpoints load", passed=checkpoints_load, expected=not checkpoints_load),
            ],
            times=Times(call_us=call_us, step_us=20_300 if syncs else 20_060, **times),
            timeline=timeline(19_900 if syncs else 0),
            queued_us=20_000,
            sweep=[
                SweepPoint(queued_us=q, call_us=q * bool(syncs) + 300, step_us=q + 300) for q in (0, 1e5, 3e5)
            ],
        )

    faster = Ratio(median=0.015, low=0.014, high=0.016, verdict="faster")
    histogram = Panel(
        x_label="gradient magnitude",
        y_label="entries",
        series=[Series(label="fp32", x=[1e-9, 1e-8, 1e-7, 1e-6], y=[4, 30, 11])],
        style="histogram",
        log_x=True,
        x_marks={"smallest fp16": 5.96e-8},
    )
    line = Panel(x_label="update", y_label="loss", series=[Series(label="after", x=[1, 2, 3], y=[3, 2, 1.5])])
    return result(
        variant("before", 2, 20_200),
        variant("reverted", 0, 290, checkpoints_load=False),
        variant("after", 0, 300, call_ratio=faster),
        cases=[
            Case(
                name="average",
                summary="The update tests a counter that lives on the device.",
                figures=[Figure(name="gradients", title="Gradients and loss", panels=[histogram, line])],
                tables=[Table(title="Lost gradients", columns=["scheme", "share"], rows=[["int8", 0.4219]])],
            )
        ],
    )


def trainer_sites():
    caller = Location("train.py", 40, "<module>", "trainer.train()")
    library = {"file": "transformers/trainer.py", "caller": caller}
    stack = [Location("transformers/trainer.py", 1843, "_run_epoch", NAN_FILTER), caller]
    return [
        site(16, NAN_FILTER, line=1843, function="_run_epoch", stack=stack, per_step=2,
             excerpt=Excerpt(1843, [NAN_FILTER, "    skip()"]),
             phases={"first": 2, "steady": 14}, **library),
        site(4, "loss = tr_loss.item()", line=2050, function="log", phases={"periodic": 4},
             periodic_steps=[2, 4, 6, 8], allowed="logging needs the number", **library),
        site(50, "return t.to(device)", kind="upload", op="aten::_to_copy", file="torch/nn/modules/module.py",
             line=1370, function="convert", caller=caller, phases={"setup": 47, "teardown": 3}),
    ]  # fmt: skip


def trainer_run(sites, **fields):
    loop = Loop(micro_batches=16, updates=8, skipped_updates=1)
    known = {"steps": 8, "step_basis": "update", "training": loop, "environment": SIMULATED}
    return run(*sites, command=["python", "train.py"], **known | fields)


def program():
    race = Race(
        earlier=Location("train.py", 20, "step", 'host = loss.to("cpu", non_blocking=True)'),
        later=Location("train.py", 21, "step", "print(host)"),
        count=8,
    )
    return result(trainer_run(trainer_sites(), races=[race], notes=["torch.compile ran eagerly."]))


def comparison():
    checks = [Check(name="parameters", passed=True, outcome="same", detail="38 tensors, bit for bit")]
    return result(
        trainer_run(trainer_sites(), revision="a1b2c3d"),
        trainer_run(trainer_sites()[1:], variant="after", revision="e4f5a6b", checks=checks),
        confirm_command="syncbench compare a1b2c3d e4f5a6b --backend cuda -- python train.py",
    )


def trace():
    nowhere = {"file": None, "line": None, "function": None, "statement": ""}
    moved = Saving(per_step_us=35, moves_to="aten::item in loss", doubt="it rests on NCCL durations")
    times = Times(wall_us=42_000, gpu_busy_us=30_000, gpu_idle_us=12_000, closing_sync_us=9)
    return result(
        run(
            site(4, op="aten::index", kind="upload", annotation="forward", blocked_us=26_400,
                 ranks={0: 2, 1: 2}, saving=moved, by_step={551: 2, 552: 2}, **nowhere),
            site(2, annotation="loss", blocked_us=5_000, ranks={0: 2}, saving=Saving(per_step_us=1_200),
                 **nowhere),
            name="dlrm",
            source="trace",
            steps=2,
            step_basis="marked",
            times=times,
            saving=Saving(per_step_us=5_200),
            ranks=[
                Rank(rank=0, steps=2, syncs=4, blocked_us=18_200, times=times),
                Rank(rank=1, steps=2, syncs=2, blocked_us=13_200, times=times),
            ],
            timeline=timeline(6_600, "aten::index in forward"),
            environment=Environment(gpu="Tesla V100"),
        )
    )  # fmt: skip


FORMS = {"case": case, "program": program, "comparison": comparison, "trace": trace}
