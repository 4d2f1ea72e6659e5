import os
import subprocess
import sys

import pytest

from syncbench._traces.frames import parse_frame
from syncbench._traces.kineto import read_kineto
from syncbench._traces.steps import find_steps
from tests.support import python, syncbench
from tests.traces.built import training_loop, write


def test_trace_reports_without_importing_torch_and_without_a_bar_in_a_pipe(tmp_path):
    done = python("-X", "importtime", "-m", "syncbench", "trace", write(tmp_path / "t.json", training_loop()))
    assert done.returncode == 0, done.stderr
    assert "trâin.py:7" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "msgspec" in imported
    assert "torch" not in imported
    assert "Reading" not in done.stderr


def test_a_file_past_the_size_limit_gets_one_line_and_exit_2(tmp_path):
    done = syncbench("trace", "--max-size", "1kB", write(tmp_path / "t.json", training_loop()))
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.endswith(
        "t.json: it is too large: it holds more than 1 kB; raise the limit with --max-size\n"
    )


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar(tmp_path):
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "syncbench", "trace", write(tmp_path / "t.json", training_loop())]
    try:
        environment = {**os.environ, "TERM": "xterm"}
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, env=environment, check=True)
        os.write(terminal, b"end")  # so that the read cannot block
        assert b"Reading" in os.read(screen, 1 << 16)
    finally:
        os.close(screen)
        os.close(terminal)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_installed_torch_still_writes_what_the_reader_expects(tmp_path):
    import torch

    activities = [torch.profiler.ProfilerActivity.CPU]
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=5)
    with torch.profiler.profile(activities=activities, schedule=schedule, with_stack=True) as profiler:
        for number in range(3):
            if number:
                profiler.step()
            with torch.profiler.record_function('batch["ids"]'):  # 2.13 leaves the quotes unescaped
                torch.ones(2).sum().item()
    profiler.export_chrome_trace(str(tmp_path / "t.json"))
    trace = read_kineto(tmp_path / "t.json", max_bytes=10**8)
    assert [step.name for step in find_steps(trace).steps] == ["1", "2"]
    assert {"aten::item", "batch['ids']"} <= {name.replace('"', "'") for name in trace.names}
    assert any(frame.stops_profiler for frame in map(parse_frame, trace.names) if frame)
