"""Signals and timeouts reach the program, and leave none of its processes behind."""

import os
import pty
import signal
import subprocess
import sys
import time

import psutil
import pytest

from syncbench._options import RunOptions
from syncbench._profile import supervisor
from syncbench._profile.program import profile
from syncbench._record.store import load

HANGS = """
import os, signal, subprocess, sys, time
stubborn = "import signal, time; [signal.signal(n, signal.SIG_IGN) for n in (2, 15)]; time.sleep(600)"
child = subprocess.Popen([sys.executable, "-c", stubborn], start_new_session=True)

def leave(number, frame):
    with open("signals", "a") as file:
        print(signal.Signals(number).name, file=file)
    time.sleep(0.3)  # a second copy of the signal would arrive now
    sys.exit(0)

for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, leave)
with open("draft", "w") as file:
    print(os.getpid(), child.pid, file=file)
os.rename("draft", "pids")
time.sleep(600)
"""
RECORDS = "import torch; torch.ones(1, device='cuda').item()"
PROFILE = [sys.executable, "-m", "syncbench", "profile", "--backend", "sim"]


def wait_for(path):
    deadline = time.monotonic() + 120
    while not path.exists():
        assert time.monotonic() < deadline, "the program never started"
        time.sleep(0.05)


def survivors(folder):
    pids = map(int, (folder / "pids").read_text().split())
    return [pid for pid in pids if psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie"]


def assert_none_survives(folder):
    deadline = time.monotonic() + 30
    while survivors(folder) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert survivors(folder) == []


def default_signals():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background job inherits it ignored


@pytest.mark.parametrize(
    ("number", "send", "source", "syncs"),
    [(signal.SIGINT, os.killpg, HANGS, 0), (signal.SIGTERM, os.kill, RECORDS + HANGS, 1)],
    ids=["SIGINT to the group", "SIGTERM to us alone"],
)
def test_a_signal_arrives_once_and_the_partial_result_is_kept(tmp_path, number, send, source, syncs):
    command = [*PROFILE, "--out", "out", "--", sys.executable, "-c", source]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, preexec_fn=default_signals) as ours:
        wait_for(tmp_path / "pids")
        send(ours.pid, number)
    (run,) = load(tmp_path / "out" / "result.json").runs
    assert (ours.returncode, run.partial, run.syncs) == (3, True, syncs)
    assert (tmp_path / "signals").read_text().split() == [number.name]
    assert survivors(tmp_path) == []


def test_sigkill_to_our_group_takes_the_program_along(tmp_path):
    command = [*PROFILE, "--", "sh", "-c", "sleep 600 & echo $$ $! > draft; mv draft pids; wait"]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True) as ours:
        wait_for(tmp_path / "pids")
        time.sleep(0.5)  # the watchdog starts just after the program
        os.killpg(ours.pid, signal.SIGKILL)
    assert_none_survives(tmp_path)


def test_on_a_terminal_the_program_reads_it_and_gets_ctrl_c_once(tmp_path):
    keyboard, terminal = pty.openpty()
    command = [*PROFILE, "--", sys.executable, "-c", "assert input() == 'typed'" + HANGS]

    def log_in():
        default_signals()
        os.login_tty(terminal)

    with subprocess.Popen(command, cwd=tmp_path, preexec_fn=log_in) as ours:
        os.write(keyboard, b"typed\n")
        wait_for(tmp_path / "pids")
        os.write(keyboard, b"\x03")
    os.close(keyboard)
    os.close(terminal)
    assert (ours.returncode, (tmp_path / "signals").read_text().split()) == (3, ["SIGINT"])
    assert survivors(tmp_path) == []


def test_a_timeout_ends_a_program_that_ignores_sigterm(monkeypatch):
    monkeypatch.setattr(supervisor, "_GRACE_SECONDS", 0.2)
    run = profile(["sh", "-c", "trap '' TERM; sleep 600"], RunOptions(backend="sim", timeout=0.3))
    assert (run.partial, run.failure) == (True, "the program was stopped by the timeout of 0.3 s")


@pytest.mark.parametrize(
    ("script", "failure"),
    [("exit 7", "the program exited with code 7"), ("kill -9 $$", "the program was killed by SIGKILL")],
)
def test_a_failing_program_takes_its_orphans_along(tmp_path, script, failure):
    run = profile(
        ["sh", "-c", f"sleep 600 & echo $! > pids; {script}"], RunOptions(backend="sim"), cwd=tmp_path
    )
    assert (run.partial, run.failure) == (True, failure)
    assert_none_survives(tmp_path)
