"""Ways to run Python and syncbench as a user would, shared by all tests."""

import csv
import importlib.metadata
import importlib.util
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from syncbench._releases import Release, Releases

ROOT = Path(__file__).resolve().parents[1]
EXAMS = ROOT / "tests" / "exams"
PATTERNS = ROOT / "syncbench" / "_selfcheck" / "patterns"
NULLCUDA = ROOT / "tests" / "nullcuda" / "run"


def python(*arguments, nullcuda=False, env=None, timeout=600, **options):
    """Run this interpreter and return the finished process. With `nullcuda`, torch sees a GPU."""
    command = [*([NULLCUDA] if nullcuda else []), sys.executable, *arguments]
    environment = {**os.environ, "COLUMNS": "160", "OMP_NUM_THREADS": "1", **(env or {})}
    return subprocess.run(
        [str(part) for part in command],
        capture_output=True,
        text=True,
        env=environment,
        timeout=timeout,
        **options,
    )


def syncbench(*arguments, **options):
    return python("-m", "syncbench", *arguments, **options)


def why_nullcuda_cannot_run():
    torch_folder = Path(importlib.util.find_spec("torch").origin).parent
    if sys.platform != "linux":
        return "nullcuda needs Linux"
    if not (torch_folder.parent / "nvidia" / "cu13" / "include").is_dir():
        return f"nullcuda needs a CUDA 13 build of torch, and this is {importlib.metadata.version('torch')}"
    if not (shutil.which("cc") and shutil.which("nm")):
        return "nullcuda needs a C compiler"
    return None


def public_trace(name):
    """A trace from a real GPU. Skips the test unless SYNCBENCH_DATA, or `data/`, has a folder of them."""
    folder = Path(os.environ.get("SYNCBENCH_DATA") or ROOT / "data") / "traces"
    if not folder.is_dir():
        pytest.skip("needs the public traces: benchmarks/README.md says where to get them")
    return folder / name


def expected_counts(folder):
    """The rows of a folder's expected.tsv that hold for the installed torch."""
    release = Release.of(importlib.metadata.version("torch"))
    rows = csv.DictReader((folder / "expected.tsv").read_text().splitlines(), delimiter="\t")
    return [row for row in rows if release in Releases(row.get("since") or None, row.get("until") or None)]


def break_function(monkeypatch, name):
    """Make a function of ours raise ZeroDivisionError. Name it as in "_source.sites:Locator.here"."""
    module, _, path = name.partition(":")
    owner, _, attribute = path.rpartition(".")
    monkeypatch.setattr(
        pkgutil.resolve_name(f"syncbench.{module}:{owner}"), attribute, lambda *_, **__: 1 / 0
    )
