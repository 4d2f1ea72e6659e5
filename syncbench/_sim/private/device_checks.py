"""Which operators refuse even a 0-dim host tensor beside tensors on the device.

Most do. torch's own table of operators, which ships with it, marks those that skip the check.
"""

import functools
import importlib.resources
import re


def refuses_host_scalars(overload: str) -> bool:
    return overload in _checked_overloads()


@functools.cache
def _checked_overloads() -> frozenset[str]:
    table = importlib.resources.files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    entries = re.split(r"^- func: ", table.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]
    return frozenset(
        f"aten::{entry.partition('(')[0]}"
        for entry in entries
        if not re.search(r"^  device_check: NoCheck", entry, flags=re.MULTILINE)
        and re.search(r"^  structured_delegate:|^    (\w+, )*CUDA\b", entry, flags=re.MULTILINE)
    )
