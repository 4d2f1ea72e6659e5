"""Runs a notebook's code cells in order, as one program: `python run_notebook.py train.ipynb [ARG ...]`.

Each cell is a source file of its own, so that sites and tracebacks name the cell and the line in it.
"""

import ast
import asyncio
import builtins
import importlib
import inspect
import linecache
import os
import re
import sys
import types
from collections.abc import Callable

from syncbench._source.cells import code_cells, is_python
from syncbench._text.notebooks import cell_name

_RUNS_ITS_CODE = re.compile(r"^([ \t]*)%time[ \t]+|\A\s*?%%(?:time|capture)\b.*", re.MULTILINE)
_FOR_THE_SCREEN = re.compile(
    r"^([ \t]*)%(?:matplotlib|config|autoreload|(?:re)?load_ext (?:autoreload|tensorboard)|tensorboard)\b.*",
    re.MULTILINE,
)
_INSTALLS = re.compile(r"^([ \t]*)[%!](?:pip3?|conda|mamba|uv pip) install\b.*", re.MULTILINE)


def _without_plain_magics(name: str, source: str) -> str:
    """Those that need no IPython. Every line keeps its number."""
    if is_python(source):
        return source
    if _INSTALLS.search(source):
        print(f"syncbench: {name}: its packages are not installed again", file=sys.stderr)
    source = _RUNS_ITS_CODE.sub(lambda magic: magic[1] or "\n" * magic[0].count("\n"), source)
    return _INSTALLS.sub(r"\1pass", _FOR_THE_SCREEN.sub(r"\1pass", source))


def _start_ipython(main: types.ModuleType, name: str) -> Callable[[str], str]:
    """Returns what turns a cell into Python."""
    try:
        shells = importlib.import_module("IPython.core.interactiveshell")
    except ImportError:
        sys.exit(f"syncbench: {name} is not plain Python. For magics and `!` lines, `pip install ipython`.")
    config = importlib.import_module("traitlets.config").Config(HistoryManager={"enabled": False})
    shell = shells.InteractiveShell.instance(user_module=main, config=config)

    def transform(source: str) -> str:
        blank_lines = source[: len(source) - len(source.lstrip("\n"))]  # IPython drops them
        return blank_lines + str(shell.transform_cell(source))

    return transform


def _display(*values: object, **options: object) -> None:
    for value in values:
        print(repr(value))


def _run_cell(name: str, source: str, namespace: dict[str, object]) -> None:
    """As in Jupyter, a last expression is shown, which for a tensor is a sync."""
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    body = ast.parse(source, name).body
    is_shown = bool(body) and isinstance(body[-1], ast.Expr) and not source.rstrip().endswith(";")
    last = len(body) - is_shown
    for tree, mode in ((ast.Module(body[:last], []), "exec"), (ast.Interactive(body[last:]), "single")):
        code = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        result = eval(code, namespace)
        if code.co_flags & inspect.CO_COROUTINE:
            asyncio.run(result)


def main() -> None:
    del sys.argv[0]
    path = os.path.abspath(sys.argv[0])
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    cells = {
        cell_name(path, number): _without_plain_magics(cell_name(sys.argv[0], number), source)
        for number, source in code_cells(path).items()
    }
    sys.path[:] = [
        os.path.dirname(path),
        *(entry for entry in sys.path if entry != os.path.dirname(__file__)),
    ]
    os.chdir(sys.path[0])  # as Jupyter does
    os.environ.setdefault("MPLBACKEND", "Agg")  # or `plt.show()` would wait for its window to be closed
    vars(builtins).setdefault("display", _display)
    if with_magics := [name for name, source in cells.items() if not is_python(source)]:
        transform = _start_ipython(module, os.path.basename(with_magics[0]))
        cells |= {name: transform(cells[name]) for name in with_magics}
    for name, source in cells.items():
        _run_cell(name, source if source.endswith("\n") else f"{source}\n", vars(module))


if __name__ == "__main__":
    _this_module = sys.modules[__name__]  # the notebook takes its place, and it must stay alive
    main()
