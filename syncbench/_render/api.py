"""The part of the Python API that reads results. It imports nothing until it is called."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from syncbench._render.tables import Tables


def tables(path: str | os.PathLike[str]) -> "Tables":
    """A `result.json`, or the folder that holds one, as pandas DataFrames: `.sites` and `.timings`."""
    from syncbench._render.tables import read_tables

    return read_tables(path)
