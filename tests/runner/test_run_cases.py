import os
import sys
import textwrap

import pytest
import torch

from syncbench._errors import UsageError
from syncbench._record import store
from syncbench._runner.run import run_cases
from tests.support import PATTERNS, expected_counts

PLAIN = """
def before(device):
    x = torch.ones(3).to(device)
    return lambda: x.sum().item()

def after(device):
    x = torch.ones(3).to(device)
    return lambda: x.sum()
"""


@pytest.fixture
def write(tmp_path):
    def write(*parts, name="case.py"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n".join(["import syncbench, torch", *map(textwrap.dedent, parts)]))
        return path

    return write


@pytest.fixture
def run(write):
    return lambda *parts, **options: run_cases([write(*parts)], backend="sim", **options).runs


def verdicts(run):
    return {check.name: (check.passed, check.expected) for check in run.checks}


def test_only_the_counted_steps_count(run):
    before, after = run(PLAIN, "STEPS, WARMUP = 4, 3", gpu="H100")
    assert (before.name, before.variant, before.source, before.steps) == ("case", "before", "sim", 4)
    assert [(site.kind, site.count, site.per_step) for site in before.sites] == [("read", 4, 1)]
    assert before.sites[0].blocked_us > 0
    assert (before.environment.gpu, before.queued_us, before.sweep) == ("H100", None, [])
    assert (after.sites, verdicts(after)) == ([], {"same_outputs": (True, False)})
    assert after.checks[0].detail == "same as before; largest difference 0"


def test_every_pattern_is_accepted_as_it_is():
    folder = PATTERNS
    expected = {row["pattern"]: row for row in expected_counts(folder)}
    runs = run_cases(sorted(folder.glob("*.py")), backend="sim").runs
    assert len(runs) == 2 * len(expected)
    for run in runs:
        wanted, syncs = expected[run.name][run.variant], run.syncs / run.steps
        assert syncs >= int(wanted[:-1]) if wanted.endswith("+") else syncs == int(wanted), run.name
        assert (run.failure, run.checks_hold, len(run.checks)) == (None, True, run.variant == "after"), (
            run.name
        )


def test_each_variant_starts_afresh(run):
    folder = os.getcwd()
    _, after = run("""
        import os, random, sys, numpy
        calls, weights = [], torch.randn(2, device="cuda")

        def step():
            calls.append(weights.add_(1).clone())
            seen = torch.is_grad_enabled(), torch.get_default_dtype(), os.getcwd()
            seen += torch.is_anomaly_enabled(), torch.are_deterministic_algorithms_enabled()
            seen += (sys.stdout is None,)
            draws = random.random(), numpy.random.rand(), torch.rand(1), torch.rand(1, device="cuda")
            return calls, seen, draws

        def before(device):
            def spoiling_step():
                output = step()
                if len(calls) == 12:
                    torch.set_grad_enabled(False)
                    torch.set_default_dtype(torch.float64)
                    torch.autograd.set_detect_anomaly(True)
                    torch._C._set_deterministic_algorithms(True)
                    os.chdir("..")
                    sys.stdout = None
                return output
            return spoiling_step

        def after(device):
            return step
    """)
    assert verdicts(after) == {"same_outputs": (True, False)}, after.checks
    assert (torch.is_grad_enabled(), torch.get_default_dtype(), os.getcwd()) == (True, torch.float32, folder)


def test_a_difference_in_one_step_shows_although_the_tensor_is_changed_later(run):
    _, after = run("""
        def counting(device, odd_one):
            x, calls = torch.zeros((), device=device), iter(range(99))
            return lambda: x.fill_(next(calls) == odd_one)

        def before(device): return counting(device, None)
        def after(device): return counting(device, 4)
    """)
    assert not after.checks_hold
    assert (
        after.checks[0].detail == "differs from before at step 3: 1 of 1 values differ; largest difference 1"
    )


@pytest.mark.parametrize("state", ["model", "model.state_dict", "lambda: {'weight': model.weight}"])
def test_state_is_compared(run, state):
    _, after = run(f"""
        def shrinking(device, factor):
            model = torch.nn.Linear(2, 2).to(device)
            def step():
                model.weight.data.mul_(factor)
            step.state = {state}
            return step

        def before(device): return shrinking(device, 0.9)
        def after(device): return shrinking(device, 0.8)
    """)
    assert after.checks[0].detail.startswith("differs from before at state['weight']")


def test_steps_that_return_nothing_are_not_checked(run):
    _, after = run("def before(device): return lambda: None", "after = before")
    assert (after.checks, after.used_device) == ([], False)
    assert "Outputs were not checked: the steps return nothing to compare." in after.notes


def test_own_checks_and_expected_failures(run):
    wrong, right, also_right = run("""
        def wrong(device): return lambda: 1
        def right(device): return lambda: 2
        def also_right(device): return lambda: 2

        def is_two(variant, device):
            assert variant(device)() == 2
            return "it is"

        def returns_a_flag(variant, device):
            return variant(device)() == 2

        VARIANTS = [wrong, right, also_right]
        CHECKS = [is_two, returns_a_flag]
        EXPECTED_FAILURES = {"wrong": ["same_outputs", "is_two", "returns_a_flag"], "also_right": ["is_two"]}
    """)
    assert set(verdicts(wrong).values()) == {(False, True)}
    assert [check.detail for check in wrong.checks] == [
        "differs from right at warm-up step 1: 1, not 2; largest difference 1",
        "assert variant(device)() == 2",
        "it returned False",
    ]
    assert [(check.name, check.detail) for check in right.checks] == [
        ("is_two", "it is"),
        ("returns_a_flag", ""),
    ]
    assert [run.checks_hold for run in (wrong, right, also_right)] == [True, True, False]


def test_an_error_in_a_check_is_no_expected_failure(run, capsys):
    before, _ = run(
        PLAIN, "def typo(v, d): nme", "CHECKS = [typo]", "EXPECTED_FAILURES = {'before': ['typo']}"
    )
    assert (before.partial, before.checks) == (True, [])
    assert before.failure == "typo of before raised NameError: name 'nme' is not defined"
    assert "def typo(v, d): nme" in capsys.readouterr().err


def test_a_variant_that_raises_keeps_its_counts_and_spares_the_others(run, capsys):
    broken, before, after = run(
        PLAIN,
        """
        def broken(device):
            values = [torch.ones(1).to(device)] * 5 + [torch.ones(2).to(device)]
            return lambda: values.pop(0).item()

        VARIANTS = [broken, before, after]
        """,
    )
    assert (broken.partial, broken.steps, broken.syncs_per_step, broken.times) == (True, 3, 1, None)
    assert broken.failure.startswith("broken raised RuntimeError: a Tensor with 2 elements")
    assert (before.syncs, after.checks[0].passed, after.partial) == (10, True, False)
    frames = [line for line in capsys.readouterr().err.splitlines() if line.startswith("  File")]
    assert len(frames) == 1
    assert "case.py" in frames[0]


@pytest.mark.parametrize(
    ("body", "failure"),
    [
        ("raise SystemExit(0)", "after raised SystemExit: 0"),
        ("pass", "after(device) must return the step function, but it returned None"),
        ("raise KeyboardInterrupt", "interrupted"),
        ("__import__('pytest').fail('no')", "after raised Failed: no"),
        ("raise type('Mute', (Exception,), {'__str__': None})", "after raised Mute"),
        ("return lambda: (yield)", "the step of after must be a plain function, with no async and no yield"),
        (
            "raise OSError('at https://me:hunter22@example.com\\n!')",
            "after raised OSError: at https://***@example.com !",
        ),
    ],
)
def test_other_ways_to_fail(run, body, failure):
    before, after = run(PLAIN, f"def after(device): {body}")
    assert (before.syncs, before.partial, after.partial, after.failure) == (10, False, True, failure)


def test_a_traceback_stays_text(run, capsys):
    run(r"def before(device): raise ValueError('\x1b[2J\n::error::x')")
    assert "ValueError: \\x1b[2J\n\\::error::x" in capsys.readouterr().err


def test_a_file_that_raises_on_import_spares_the_other_cases(write):
    files = [write("import not_a_module_of_any_kind", PLAIN, name="broken.py"), write(PLAIN)]
    broken, before, _ = run_cases(files, backend="sim").runs
    assert (broken.name, broken.partial, before.syncs) == ("broken", True, 10)
    assert "ModuleNotFoundError" in broken.failure


def test_each_case_imports_its_own_neighbours(write):
    path, files = list(sys.path), []
    for reads in (1, 2):
        write(f"READS = {reads}", name=f"{reads}/settings_of_case.py")
        source = """
            import dataclasses, settings_of_case

            @dataclasses.dataclass
            class before:
                device: "str"
                def __call__(self):
                    for _ in range(settings_of_case.READS):
                        torch.cuda.synchronize()
        """
        files.append(write(source, name=f"{reads}/case.py"))
    runs = run_cases(files, backend="sim").runs
    assert [(run.name, run.syncs_per_step) for run in runs] == [("1/case.py", 1), ("2/case.py", 2)]
    assert sys.path == path


def test_the_files_beside_a_case_start_afresh_too(write, run):
    write("weights = torch.randn(2, device='cuda')", name="model_of_case.py")
    _, after = run("""
        from model_of_case import weights

        def before(device): return lambda: weights.add_(torch.randn(2, device=device))
        after = before
    """)
    assert verdicts(after) == {"same_outputs": (True, False)}


def test_the_home_folder_is_not_published(write, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    monkeypatch.setenv("HOME", str(tmp_path / "alice"))
    exhibit = """
        def where(device, count_syncs): return {"title": __file__, "columns": ["a"], "rows": [[__file__]]}
        EXHIBITS = [where]
    """
    write(PLAIN, exhibit, name="alice/case.py")
    result = run_cases(["../alice/case.py"], backend="sim")
    assert result.cases[0].tables[0].rows == [["~/case.py"]]
    assert "alice" not in repr(result)


def test_a_stack_ends_at_the_step(run):
    before, after = run(PLAIN, "def after(device): return torch.ones((), device=device).item")
    assert [frame.file for frame in before.sites[0].stack] == [before.sites[0].file]
    assert [(site.file, site.count) for site in after.sites] == [(None, 10)]


def test_a_script_that_parses_its_arguments_does_not_see_ours(run):
    before, _ = run("import argparse; argparse.ArgumentParser().parse_args()", PLAIN)
    assert before.syncs == 10


def test_a_case_may_use_the_python_api(run):
    (before,) = run("""
        def before(device):
            def step():
                syncbench.device_work(3)
                syncbench.step()
                with syncbench.allow("on purpose"):
                    torch.cuda.synchronize()
            return step
    """)
    assert (before.steps, before.sites[0].allowed) == (10, "on purpose")
    assert before.times.call_us == pytest.approx(3000, rel=0.05)


def test_queued_work_stalls_only_the_call_that_syncs(run):
    before, after = run(PLAIN, "QUEUED_MS, STEPS = 7, 25")
    assert before.queued_us == 7000
    assert before.times.call_us > 6900 > 100 > after.times.call_us
    assert before.blocked_us == pytest.approx(25 * 7000, rel=0.02)
    assert before.timeline.waits
    assert len(before.sweep) > 2
    assert [(run.times, run.sweep) for run in run(PLAIN, "QUEUED_MS = 7", counts_only=True)] == [
        (None, [])
    ] * 2


def test_keeping_outputs_does_not_hide_a_race_between_steps(run):
    (before,) = run("""
        def before(device):
            x, staged = torch.ones(1).to(device), torch.zeros(1).pin_memory()
            def step():
                staged.item()
                staged.copy_(x, non_blocking=True)
                return x
            return step
    """)
    assert before.races
    assert not before.checks_hold


def test_each_run_gets_the_notes_from_its_set_up(run):
    runs = run("""
        def before(device):
            try:
                return torch.ones(1, device="cuda").untyped_storage()._share_cuda_()
            except RuntimeError:
                return list

        after = before
    """)
    assert [sum("CUDA IPC" in note for note in run.notes) for run in runs] == [1, 1]


def test_exhibits_survive_saving(write, tmp_path):
    exhibits = """
        def curve(device, count_syncs):
            series = {"label": "loss", "x": range(3), "y": torch.tensor([1.0, float("nan"), 3.0]).to(device)}
            return {"title": "Loss", "panels": [{"x_label": "x", "y_label": "y", "series": [series]}]}

        def counts(device, count_syncs):
            return {"title": "Syncs", "columns": ["a", "b"], "rows": [[count_syncs(before(device)), 1e999]]}

        EXHIBITS = [curve, counts]
    """
    store.save(run_cases([write(PLAIN, exhibits)], backend="sim"), tmp_path / "result.json")
    (case,) = store.load(tmp_path / "result.json").cases
    (series,) = case.figures[0].panels[0].series
    assert (case.figures[0].name, series.x, series.y) == ("curve", [0, 2], [1, 3])
    assert case.tables[0].rows == [[1, "inf"]]


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        ("None", 'a dict with "panels"'),
        ("{'panels': []}", "missing required field `title`"),
        ("{'title': '', 'columns': ['a'], 'rows': [[1, 2]]}", "one for each column"),
    ],
)
def test_a_malformed_exhibit(run, returned, cause):
    _, after = run(PLAIN, f"def plot(device, count_syncs): return {returned}", "EXHIBITS = [plot]")
    assert cause in after.failure


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("del before, after", "it has no variants"),
        ("VARIANTS = []", "it has no variants"),
        ("VARIANTS = before", "VARIANTS must be a list"),
        ("VARIANTS = ['before']", "functions that have names"),
        ("VARIANTS = [before, before]", "two functions named before"),
        ("def after(): pass", r"after must be a function that takes \(device\)"),
        ("after = 3", r"after must be a function that takes \(device\)"),
        ("CHECKS = [before]", r"takes \(variant, device\)"),
        ("def lazy(v, d): yield\nCHECKS = [lazy]", "must be a plain function"),
        ("def same_outputs(v, d): pass\nCHECKS = [same_outputs]", "built-in check"),
        ("EXPECTED_FAILURES = {'after': 'same_outputs'}", "must look like"),
        ("EXPECTED_FAILURES = {'aftr': []}", "'aftr', not one of before, after"),
        ("EXPECTED_FAILURES = {'after': ['same']}", "'same', not one of same_outputs"),
        ("EXPECTED_FAILURES = dict.fromkeys(['before', 'after'], ['same_outputs'])", "none is the reference"),
        ("STEPS = 0", "STEPS must be a whole number, 1 or more"),
        ("WARMUP = 0.1", "WARMUP must be a whole number"),
        ("QUEUED_MS = -1", "QUEUED_MS must be a number"),
    ],
)
def test_a_bad_definition_is_found_before_any_case_runs(write, capsys, setting, cause):
    files = [write("def before(device): print('ran')", name="first.py"), write(PLAIN, setting)]
    with pytest.raises(UsageError, match=rf"case\.py: .*{cause}"):
        run_cases(files, backend="sim")
    assert capsys.readouterr().out == ""


def test_variants_may_share_a_compiled_function(run):
    source = """
        def before(device):
            x, doubled = torch.ones(3, device=device), torch.compile(lambda x: x * 2)
            return lambda: doubled(x)

        after = before
    """
    assert [each.failure for each in run(source, counts_only=True)] == [None, None]
