"""`syncbench profile --shapes-only` on whole programs: files, workers, ranks and libraries."""

import os
import sys
from textwrap import dedent

import pytest

from syncbench._record.store import load
from tests.support import syncbench


def profiled(folder, source, *options, launcher=(), exit_code=0):
    (folder / "train.py").write_text(dedent(source))
    command = [sys.executable, *launcher, "train.py"]
    done = syncbench("profile", "--backend", "sim", *options, "--out", "out", "--", *command, cwd=folder)
    assert done.returncode == exit_code, done.stdout + done.stderr
    return load(folder / "out/result.json").runs[0], done


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


SAVES = """
    import io, os, pickle, shutil, signal
    import numpy, torch
    from torch.utils.data import DataLoader

    model = torch.nn.Linear(40_000, 40_000).cuda()
    state = model.state_dict()
    os.chdir("files")
    torch.save(state, "empty.pt")
    torch.save(state, "direct.pt")
    model.load_state_dict(torch.load("direct.pt"))
    with open("opened.pt", "wb") as file:
        torch.save(state, file)
    torch.save(state, "temporary.pt")
    os.replace("temporary.pt", "replaced.pt")
    buffer = io.BytesIO()
    torch.save(state, buffer)
    with open("new_from_buffer.ckpt", "wb") as file:
        file.write(buffer.getvalue())
    shutil.rmtree("checkpoint-1")
    os.mkdir("checkpoint-2")
    torch.save(state, "checkpoint-2/model.pt")
    with open("checkpoint-2/trainer_state.json", "w") as file:
        file.write("{}")
    small = model.weight[:2, :2].detach().cpu()
    torch.save(small, "new_small.pt")
    numpy.save("new_array.npy", small.numpy())
    with open("new_pickle.data", "wb") as file:
        pickle.dump(small, file)
    torch.save(torch.arange(3), "real.pt")

    torch.load("new_small.pt").cuda().sum().item()  # invented
    pickle.loads(pickle.dumps(small)).cuda().sum().item()  # invented
    torch.load("real.pt").cuda().sum().item()  # real
    for batch in DataLoader(torch.randn(100, 100_000), batch_size=50, num_workers=1):
        batch[0, 0].cuda().item()  # invented
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_no_file_is_lost_and_none_is_left_even_after_a_kill(tmp_path):
    (tmp_path / "files/checkpoint-1").mkdir(parents=True)
    for name in ("direct.pt", "opened.pt", "replaced.pt", "checkpoint-1/model.pt"):
        (tmp_path / "files" / name).write_text(f"weeks of training in {name}")
    (tmp_path / "files/empty.pt").touch()
    before = contents(tmp_path / "files")
    run, _ = profiled(tmp_path, SAVES, "--shapes-only", exit_code=3)
    assert run.failure == "the program was killed by SIGKILL"
    assert contents(tmp_path / "files") == before
    assert any("discarded what the program wrote: files/checkpoint-2/model.pt" in note for note in run.notes)
    assert sorted(os.listdir(tmp_path)) == ["files", "out", "train.py"]
    assert not (tmp_path / "files/checkpoint-2").exists()
    lines = dedent(SAVES).splitlines()
    reads = [
        (lines[site.line - 1].rpartition("# ")[2], site.reads_invented)
        for site in run.sites
        if site.kind == "read"
    ]
    assert sorted(reads) == [("invented", True)] * 3 + [("real", False)]


def test_a_loop_that_waits_for_an_invented_value_ends_with_a_message(tmp_path):
    source = """
        import torch
        x = torch.randn(2000, 2000, device="cuda")
        while x.abs().max() > 1e-6:
            x = x / 2
    """
    run, _ = profiled(tmp_path, source, "--shapes-only", exit_code=3)
    assert "the loop at train.py:4 waits for a value that --shapes-only invented" in run.failure


RANKS = """
    import torch, torch.distributed as dist
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("nccl")
    torch.cuda.set_device(dist.get_rank())
    for wrap in (torch.nn.parallel.DistributedDataParallel, fully_shard):
        model = wrap(torch.nn.Sequential(*(torch.nn.Linear(20_000, 20_000) for _ in range(3))).cuda())
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(3):
            loss = model(torch.randn(8, 20_000, device="cuda")).mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            ranks = torch.ones((), device="cuda")
            dist.all_reduce(ranks)
            assert ranks.item() == 2
            loss.item()
    dist.destroy_process_group()
"""


def test_ddp_and_fsdp_send_nothing_large_and_small_collectives_stay_real(tmp_path):
    torchrun = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"
    run, _ = profiled(tmp_path, RANKS, "--shapes-only", launcher=torchrun)
    sites = {site.statement: (site.count, site.reads_invented) for site in run.sites}
    assert (sites["loss.item()"], sites["assert ranks.item() == 2"]) == ((12, True), (12, False))
    assert (run.shapes_only, run.parameters_digest) == (True, None)


LLAMA = """
    import torch, transformers

    config = transformers.LlamaConfig(num_hidden_layers=2)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained("saved")
    model = transformers.AutoModelForCausalLM.from_pretrained("saved").cuda()
    model.model.norm.weight.sum().item()
    ids = torch.ones(1, 64, dtype=torch.long)
    model.generate(ids.cuda(), do_sample=True, min_new_tokens=3, max_new_tokens=3)
    arguments = transformers.TrainingArguments("runs", max_steps=3, save_steps=1, save_total_limit=1)
    data = [{"input_ids": ids[0], "labels": ids[0]}] * 24
    transformers.Trainer(model, arguments, train_dataset=data).train()
"""


@pytest.mark.libraries
def test_transformers_saves_loads_generates_and_trains_and_leaves_no_checkpoint(tmp_path):
    (tmp_path / "saved").mkdir()
    for name in ("model.safetensors", "config.json"):
        (tmp_path / "saved" / name).write_text('{"the user\'s": "own"}')
    before = contents(tmp_path / "saved")
    run, _ = profiled(tmp_path, LLAMA, "--shapes-only", "--step-ms", "2500")
    assert run.training.updates == 3
    assert run.times.gpu_busy_us / run.steps == pytest.approx(2_500_000, rel=0.01)
    assert {name: data for name, data in contents(tmp_path / "saved").items() if name in before} == before
    assert not (tmp_path / "runs").exists()


LOADER = """
    import time, torch

    model = torch.nn.Linear(512, 512).cuda()
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(5):
        time.sleep(0.05)
        loss = model(torch.randn(16384, 512, device="cuda")).sum()
        loss.backward()
        optimizer.step()
        loss.item()
    model.unused = torch.nn.Parameter(torch.empty(210_000_000, dtype=torch.half))
"""


def test_the_hosts_own_time_counts_and_the_simulators_does_not(tmp_path):
    run, done = profiled(tmp_path, LOADER, "--step-ms", "200")
    # Each step's arithmetic takes the CPU several times as long as the sleep.
    assert 30_000 < run.saving.per_step_us < 90_000
    assert 30_000 < run.modelling.own_host_us < 90_000
    assert "--shapes-only skips that" in done.stderr
