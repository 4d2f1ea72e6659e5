"""Under the cuda backend, torch.compile does what it does without, and its syncs have the program's lines."""

import importlib.util
import sys

import pytest
import torch

import syncbench
from tests.cuda.profiling import PROGRAMS
from tests.support import python
from tests.support import syncbench as command_line

pytestmark = pytest.mark.gpu


def test_graphs_breaks_and_recompiles_are_the_same_as_without_us():
    program = PROGRAMS / "compiled.py"
    alone, profiled = python(program), command_line("profile", "--", sys.executable, program)
    assert (alone.returncode, profiled.returncode) == (0, 0), alone.stderr + profiled.stderr
    assert alone.stdout.startswith("dynamo: 12 ")
    assert [line for line in profiled.stdout.splitlines() if "dynamo:" in line] == alone.stdout.splitlines()


SOURCE = """
def positive(x):
    return x[x > 0]

def step(x, host):
    total = positive(x).sum()
    return total + host.cuda()
"""


@pytest.mark.parametrize("backend", ["inductor", "eager"])
def test_a_sync_in_generated_code_has_the_line_that_it_was_made_from(x, tmp_path, monkeypatch, backend):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    # The second copy finds the first one's graph in inductor's cache, with the first one's lines.
    for checkout, shift in (("old", 0), ("new", 3)):
        file = tmp_path / checkout / "model.py"
        file.parent.mkdir()
        file.write_text("\n" * shift + SOURCE)
        module = importlib.util.module_from_spec(
            spec := importlib.util.spec_from_file_location("model", file)
        )
        spec.loader.exec_module(module)
        torch._dynamo.reset()
        masks_in_graphs = torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
        with masks_in_graphs, torch._inductor.config.patch(compile_threads=1):
            (step := torch.compile(module.step, backend=backend))(x, torch.ones(4))
            with syncbench.watch() as recording:
                step(x, torch.ones(4))
        assert {(sync.kind, sync.function, sync.line) for sync in recording.syncs} == {
            ("shape", "positive", 3 + shift),
            ("upload", "step", 7 + shift),
        }
        assert all(sync.file.endswith(f"{checkout}/model.py") for sync in recording.syncs)


def test_a_sync_at_a_graph_break_keeps_its_name(x):
    with syncbench.watch() as recording:
        torch.compile(lambda x: x.neg().tolist(), backend="eager")(x)
    assert {sync.kind for sync in recording.syncs} <= {"download", "read"}
    assert recording.syncs
