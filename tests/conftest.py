import importlib.util
import os

import pytest

from tests.support import why_nullcuda_cannot_run

LIBRARIES = ("transformers", "accelerate", "diffusers", "lightning")


def pytest_runtest_setup(item):
    if item.get_closest_marker("nullcuda") and (reason := why_nullcuda_cannot_run()):
        (pytest.fail if os.environ.get("SYNCBENCH_REQUIRE_NULLCUDA") else pytest.skip)(reason)
    if item.get_closest_marker("libraries"):
        missing = [name for name in LIBRARIES if not importlib.util.find_spec(name)]
        if missing:
            pytest.skip(f"needs {', '.join(missing)}")
