"""Runs each part in a process of its own, under one deadline, and rewrites the summary after each.

This file needs only the standard library, so that there is a summary whatever else is missing.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from . import __doc__ as ABOUT
from .summary import FILES, Outcome, summary

ROOT = Path(__file__).resolve().parents[2]
_SECONDS_IN_ALL = 570
_LOG_CHARACTERS_PER_PART = 30_000


@dataclass(frozen=True)
class Part:
    name: str
    seconds: int
    arguments: tuple[str, ...]
    """Python's. "{out}" stands for the folder."""


def _figures(name: str, seconds: int) -> Part:
    return Part(name, seconds, ("-m", "benchmarks.gpu_check.figures", name, "{out}"))


def _tests(name: str, seconds: int, *selection: str) -> Part:
    options = ("-m", "gpu", "-q", "--tb=short", "-p", "no:cacheprovider")
    return Part(name, seconds, ("-m", "pytest", *options, *selection))


_CAPTURE, _COMPILE = "tests/cuda/test_capture.py", "tests/cuda/test_compile.py"
MACHINE = _figures("machine", 90)
# What only a GPU can tell comes first, in case that time runs out.
PARTS = (
    _tests("tests", 240, "tests/cuda", "--ignore", _CAPTURE, "--ignore", _COMPILE),
    _tests("capture", 60, _CAPTURE),
    _figures("cases-measured", 180),
    _figures("model-measured", 180),
    _figures("selfcheck", 180),
    _tests("compile", 180, _COMPILE),
    _figures("model-modelled", 90),
    _figures("cases-modelled", 120),
)


def main() -> int:
    names = [part.name for part in PARTS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=ABOUT)
    parser.add_argument("--out", type=Path, required=True, help="a new or empty folder for the results")
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="PART", help=", ".join(names)
    )
    parser.add_argument("--patience", type=float, default=1, help="multiplies every time limit")
    options = parser.parse_args()
    out = options.out.resolve()
    try:
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()):
            parser.error(
                f"{options.out} is not empty: give a new folder, so that no old result is taken for new"
            )
    except OSError as error:
        parser.error(f"{options.out}: {error.strerror}")

    deadline = time.monotonic() + _SECONDS_IN_ALL * options.patience
    parts = [MACHINE, *(part for part in PARTS if part.name in options.only)]
    outcomes = {part.name: Outcome("not run") for part in parts}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running part is ended too
    with suppress(KeyboardInterrupt):
        for part in parts:
            (out / FILES["summary"]).write_text(summary(out, outcomes), encoding="utf-8")
            seconds = min(part.seconds * options.patience, deadline - time.monotonic())
            if seconds > 0:
                print(f"{part.name} ...", file=sys.stderr, flush=True)
                outcomes[part.name] = _run(part, out, seconds)
            if outcomes[MACHINE.name].verdict != "passed":
                break
    (out / FILES["summary"]).write_text(page := summary(out, outcomes), encoding="utf-8")
    print(page)
    return int(any(outcome.verdict != "passed" for outcome in outcomes.values()))


def _run(part: Part, out: Path, seconds: float) -> Outcome:
    began = time.monotonic()
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        code = _exit_code([word.replace("{out}", str(out)) for word in part.arguments], output, seconds)
        output.seek(0)
        text = output.read()[-_LOG_CHARACTERS_PER_PART:].replace(str(ROOT), ".").strip()
    if len(home := os.path.expanduser("~")) > 1:
        text = text.replace(home, "~")
    with (out / FILES["log"]).open("a", encoding="utf-8") as log:
        log.write(f"===== {part.name}\n{text}\n\n")
    verdict = "timed out" if code is None else "failed" if code else "passed"
    return Outcome(verdict, time.monotonic() - began, text.rpartition("\n")[2])


def _exit_code(arguments: list[str], output: IO[str], seconds: float) -> int | None:
    """None if it had to be stopped. The clone comes first on the path, so syncbench need not be installed."""
    search_path = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
    process = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env={**os.environ, "PYTHONPATH": search_path, "HF_HUB_OFFLINE": "1"},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.STDOUT,
        process_group=0,
    )
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        # First as Ctrl-C would: pytest then says how far it got, and syncbench ends the programs it started.
        for number in (signal.SIGINT, signal.SIGKILL):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(8)


if __name__ == "__main__":
    sys.exit(main())
