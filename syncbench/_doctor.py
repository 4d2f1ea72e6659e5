"""What works on this machine. Each thing is tried in a process of its own, so a crash is a finding."""

import platform
import re
import sys
import tempfile
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import syncbench
from syncbench._errors import UsageError
from syncbench._options import RunOptions
from syncbench._profile.program import profile
from syncbench._record.result import Run
from syncbench._releases import NEWEST_CHECKED, OLDEST
from syncbench._sandbox import guards

Row = tuple[str, str]

_STEPS = 4
_PROGRAM = f"""\
import torch
model = torch.nn.Linear(2, 2).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range({_STEPS}):
    loss = model(torch.ones(2, device="cuda")).sum()
    loss.backward()
    optimizer.step()
    loss.item()
    torch.cuda.synchronize()
"""
_MOST_SECONDS = 300
_SANDBOXES = {
    "layer": "works: a layer over the file system takes the writes of compare, fix and --shapes-only",
    "landlock": "works in part: Landlock refuses writes, but there is no layer to take them",
    "sandbox-exec": "works in part: sandbox-exec refuses writes, but there is no layer to take them",
    None: "none works: this system offers no user namespaces, Landlock or sandbox-exec",
}


@dataclass
class Trial:
    """What came of profiling a known program on one backend."""

    works: bool
    summary: str
    details: list[Row] = field(default_factory=list)


def versions() -> list[Row]:
    """No path and no name of a user or a host, since the text is meant to be published."""
    try:
        needed = [re.split(r"[^\w.-]", each)[0] for each in metadata.requires("syncbench") or ()]
    except metadata.PackageNotFoundError:  # run from a checkout
        needed = []
    libraries = [*(name for name in needed if name != "torch"), "pytest", "triton"]
    return [
        ("syncbench", syncbench.__version__),
        ("Python", f"{platform.python_version()} ({platform.python_implementation()})"),
        ("system", platform.platform()),
        ("torch", f"{_version('torch')} (checked on {OLDEST} to {NEWEST_CHECKED})"),
        ("libraries", ", ".join(f"{name} {_version(name)}" for name in libraries)),
    ]


def try_backend(backend: str) -> Trial:
    with tempfile.TemporaryDirectory(prefix="syncbench-") as folder:
        Path(folder, "trial.py").write_text(_PROGRAM)
        options = RunOptions(backend=backend, timeout=_MOST_SECONDS)
        try:
            return judged(profile([sys.executable, "trial.py"], options, cwd=Path(folder)))
        except UsageError as error:
            return Trial(False, f"not available: {error}")


def judged(run: Run) -> Trial:
    """Hold a run of the known program to what each family of hooks should have seen of it."""
    counts = {site.statement: site.count for site in run.sites}
    training = run.training
    seen = {
        "start-up": run.used_device,
        "syncs": counts.get("loss.item()") == _STEPS,
        "device waits": counts.get("torch.cuda.synchronize()") == _STEPS,
        "backward passes": bool(training and training.micro_batches == _STEPS),
        "optimizer steps": bool(training and training.updates == _STEPS),
        "loops": bool(run.loops),
    }
    details = [(hook, "works" if is_right else "FAILS") for hook, is_right in seen.items()]
    details += [("note", note) for note in run.notes if note not in run.notes_on_times]
    if run.partial:
        return Trial(False, f"FAILS: {run.failure}", details)
    if not all(seen.values()):
        return Trial(False, "FAILS: it miscounts a known program", details)
    if run.undercounts:
        return Trial(True, "works in part: it misses some syncs, so its runs pass no gate", details)
    gpu = run.environment.gpu
    return Trial(True, f"works, on {gpu}" if run.source == "cuda" and gpu else "works", details)


def sandbox() -> str:
    return _SANDBOXES[guards.available()]


def _version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "absent"
