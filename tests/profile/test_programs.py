"""`syncbench profile` on whole programs, started in the ways that people start them."""

import json
import os
import sys
import sysconfig
from pathlib import Path
from textwrap import dedent

import pytest

from syncbench._options import RunOptions
from syncbench._profile.program import for_another_machine, profile, program_name
from syncbench._record.store import load
from tests.support import python, syncbench

SCRIPTS = Path(sysconfig.get_path("scripts"))


def write(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedent(source))
    return path


def counts(run):
    return {site.function: site.count for site in run.sites}


FAMILY = """
    import atexit, multiprocessing, subprocess, sys, threading, time
    import torch

    def in_main(): torch.ones(1, device="cuda").item()
    def in_thread(): torch.ones(1, device="cuda").item()
    def in_fork(): torch.ones(1, device="cuda").item()
    def in_subprocess(): torch.ones(1, device="cuda").item()

    if sys.argv[1] == "child":
        in_subprocess()
        raise KeyError('ignored')
    import sitecustomize
    print("seen", sys.argv[1:], input(), sitecustomize.OWNER, __name__)
    print("on stderr", file=sys.stderr)
    forking = multiprocessing.get_context("fork")
    # Python 3.13 clears a fork's exit handlers by itself. The pool kills its worker, which is no failure.
    with forking.Pool(1, initializer=atexit._clear) as pool:
        pool.apply(in_fork)
    in_main()
    thread = threading.Thread(target=in_thread)
    thread.start()
    thread.join()
    subprocess.run([sys.executable, __file__, "child"])
"""


def test_a_program_keeps_its_ways_and_its_children_are_followed(tmp_path):
    write(tmp_path / "my project" / "family.py", FAMILY)
    write(tmp_path / "own" / "sitecustomize.py", "OWNER = 'mine'")
    finished = syncbench(
        *("profile", "--backend", "sim", "--out", "out", "--"),
        *(sys.executable, "-m", "family", "--out", "a b", "--", "--token", "s3cr3t-value"),
        cwd=tmp_path / "my project",
        env={"PYTHONPATH": str(tmp_path / "own"), "MY_SETTING": "from-the-environment"},
        input="typed\n",
    )
    assert finished.returncode == 0, finished.stderr
    assert "seen ['--out', 'a b', '--', '--token', 's3cr3t-value'] typed mine __main__" in finished.stdout
    assert "on stderr" in finished.stderr
    assert "family.py:5" in finished.stdout
    out = tmp_path / "my project" / "out"
    (run,) = load(out / "result.json").runs
    assert counts(run) == {"in_main": 1, "in_thread": 1, "in_fork": 1, "in_subprocess": 1}
    assert {site.file for site in run.sites} == {"family.py"}
    assert "A process that used the device ended with KeyError: 'ignored'" in run.notes[-1]
    for file in out.iterdir():
        for private in ("s3cr3t-value", "from-the-environment", str(tmp_path), f"{Path.home()}/"):
            assert private.encode() not in file.read_bytes(), file.name


def test_pytest_runs_as_a_console_script(tmp_path):
    write(
        tmp_path / "test_it.py",
        """
        import pytest, torch

        def test_reads(): assert torch.ones(1, device="cuda").item() == 1

        @pytest.mark.xfail
        def test_known_fault(): raise ValueError

        def test_goes_on():
            while True:
                torch.nn.ReLU()(torch.ones(1, device="cuda"))
        """,
    )
    run = profile([str(SCRIPTS / "pytest"), "-q"], RunOptions(backend="sim", max_updates=2), cwd=tmp_path)
    assert (counts(run), run.failure) == ({"test_reads": 1}, None)


LATE = """
    import multiprocessing

    def train():
        import torch
        while True:
            try:
                torch.nn.ReLU()(torch.ones(1, device="cuda")).item()
            except BaseException:
                pass

    multiprocessing.get_context("fork").Process(target=train).start()
"""


def test_a_fork_that_imports_torch_late_and_ignores_system_exit_ends_cleanly(tmp_path):
    write(tmp_path / "late.py", LATE)
    run = profile(
        [sys.executable, "late.py"], RunOptions(backend="sim", max_updates=3, timeout=300), cwd=tmp_path
    )
    assert (run.failure, run.steps, run.syncs) == (None, 3, 3)


def test_an_old_python_is_told_so(tmp_path, capfd):
    write(tmp_path / "torch.py", "import sys; sys.version_info = (3, 10)")
    assert profile([sys.executable, "-c", "import torch"], RunOptions(backend="sim"), cwd=tmp_path).partial
    assert "Python 3.11 or newer" in capfd.readouterr().err


DDP = """
    import os, torch, torch.distributed as dist

    def on_rank_zero(loss): loss.item()
    def on_every_rank(loss): loss.item()

    dist.init_process_group("nccl")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    model = torch.nn.Linear(4, 1).to(device)
    model = torch.nn.parallel.DistributedDataParallel(model, device_ids=[device.index])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    while True:
        loss = model(torch.ones(2, 4, device=device)).sum()
        assert loss.device == device
        loss.backward()
        optimizer.step()
        on_every_rank(loss)
        if dist.get_rank() == 0:
            on_rank_zero(loss)
"""


def test_the_ranks_of_torchrun_merge(tmp_path):
    write(tmp_path / "ddp.py", DDP)
    torchrun = [str(SCRIPTS / "torchrun"), "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    run = profile([*torchrun, "ddp.py"], RunOptions(backend="sim", max_updates=4, timeout=300), cwd=tmp_path)
    assert (run.failure, run.steps, [rank.rank for rank in run.ranks]) == (None, 4, [0, 1])
    ranks = {site.function: site.ranks for site in run.sites}
    assert (ranks["on_every_rank"], ranks["on_rank_zero"]) == ({0: 4, 1: 4}, {0: 4})


@pytest.mark.parametrize(
    ("ending", "environment", "failure"),
    [
        ("raise ValueError(sys.argv[2])", {}, "the program ended with ValueError: ***"),
        ("os._exit(0)", {"RANK": "1", "WORLD_SIZE": "2"}, "rank 1 did not reach its end"),
    ],
)
def test_a_failure_keeps_what_was_recorded_even_if_a_script_hides_it(tmp_path, ending, environment, failure):
    write(tmp_path / "fails.py", f"import os, sys, torch\ntorch.ones(1, device='cuda').item()\n{ending}")
    command = ["sh", "-c", '"$0" fails.py "$@"; true', sys.executable, "--token", "s3cr3t-value"]
    run = profile(command, RunOptions(backend="sim"), cwd=tmp_path, env=environment)
    assert (run.partial, run.syncs) == (True, 1)
    assert run.failure.startswith(failure)


THREADS_UNDER_AUDIT = """
    import sys, threading, time
    import torch

    # The sleep lets another thread in, as any audit hook may.
    sys.addaudithook(lambda event, _: event in ("sys.settrace", "sys.setprofile") and time.sleep(0.0005))

    def work():
        for _ in range(5):
            torch.ones(1, device="cuda").item()

    threads = [threading.Thread(target=work) for _ in range(16)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
"""


def test_threads_that_start_together_survive_an_audit_hook(tmp_path):
    program = write(tmp_path / "train.py", THREADS_UNDER_AUDIT)
    finished = syncbench(
        "profile", "--backend", "sim", "--out", tmp_path / "out", "--", sys.executable, program
    )
    assert finished.returncode == 0, finished.stderr
    assert counts(load(tmp_path / "out" / "result.json").runs[0]) == {"work": 80}


def test_the_command_to_confirm_with_runs_on_another_machine():
    assert for_another_machine(["~/venv/bin/python", "~/my run.py", "a;b"]) == "python ~/'my run.py' 'a;b'"
    assert for_another_machine(["bin/train"]) == "bin/train"


def test_a_program_that_never_imports_torch_is_no_clean_zero():
    run = profile(
        [sys.executable, "-c", "import sys; assert 'torch' not in sys.modules"], RunOptions(backend="sim")
    )
    assert (run.partial, run.used_device) == (False, False)
    assert "import torch" in run.notes[0]


def test_cuda_without_a_gpu_is_refused_before_the_program_goes_on():
    program = [sys.executable, "-c", "import torch; print('went on')"]
    finished = syncbench("profile", "--backend", "cuda", "--", *program, env={"CUDA_VISIBLE_DEVICES": ""})
    assert (finished.returncode, finished.stdout) == (2, "")
    assert finished.stderr.count("\n") == 1
    assert "needs a GPU" in finished.stderr


def test_the_program_needs_none_of_our_dependencies():
    modules = "syncbench._capture.process, syncbench._sim.backend, syncbench._cuda.backend"
    listing = python("-c", f"import json, sys, {modules}; print(json.dumps(list(sys.modules)))")
    assert not {"msgspec", "rich", "typer", "pandas", "matplotlib", "nvtx"} & set(json.loads(listing.stdout))


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("python3.12 scripts/train.py --config base.py", "train"),
        ("python -m torch.distributed.run train.py", "train"),
        ("python -m my.trainer", "my.trainer"),
        (f"{os.sep}bin{os.sep}python3.12 -c pass", "python"),
        ("pytest -q", "pytest"),
    ],
)
def test_a_run_is_named_after_its_script(command, name):
    assert program_name(command.split()) == name
