"""Finding out whether CUPTI can be started safely. On a driver that it does not know, it may crash."""

import functools
import subprocess
import sys
from pathlib import Path

_MAPS = Path("/proc/self/maps")
_TRIAL = """
import ctypes, os, sys
ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
ctypes.CDLL(None).cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), ctypes.CFUNCTYPE(None)(int), None)
os._exit(0)
"""
_SECONDS = 60


@functools.cache
def would_crash() -> bool:
    """Tried in a process of its own. If CUPTI merely fails, the profiler still records the host's side."""
    mapped = (line.split(maxsplit=5)[-1] for line in _MAPS.read_text().splitlines()) if _MAPS.exists() else ()
    library = next((path for path in mapped if Path(path).name.startswith("libcupti.so")), None)
    if library is None:
        return False
    command = [sys.executable, "-I", "-S", "-c", _TRIAL, library]
    trial = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=False
    )
    return trial.returncode < 0


CRASH_NOTE = "CUPTI crashes on this driver, so the profiler was left off, and there are no blocked times."
