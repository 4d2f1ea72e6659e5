"""How the cell of a notebook is named as a source file, as in `train.ipynb:cell 3`."""

import re

SUFFIX = ".ipynb"
_CELL = re.compile(r"(?<=\.ipynb):cell \d+$")


def cell_name(notebook: str, number: int) -> str:
    return f"{notebook}:cell {number}"


def without_cell(file: str) -> str:
    """The notebook of a cell, and any other file as it is."""
    return _CELL.sub("", file)
