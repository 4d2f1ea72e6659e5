"""Describing this machine, without importing torch and without naming the machine or its user."""

import platform
import sys
from importlib import metadata

from syncbench._record.result import Environment, Run
from syncbench._source.versions import library_versions


def current(run: Run) -> Environment:
    """The environment of a run that was made in this process. It keeps a GPU that the run names."""
    torch = sys.modules.get("torch")
    gpu = run.environment.gpu
    if gpu is None and torch and run.source == "cuda":
        gpu = torch.cuda.get_device_name()
    return Environment(
        python=platform.python_version(),
        torch=str(torch.__version__) if torch else metadata.version("torch"),
        platform=f"{platform.system()} {platform.machine()}",
        gpu=gpu,
        libraries=library_versions(site.file for site in run.sites if site.file),
    )
