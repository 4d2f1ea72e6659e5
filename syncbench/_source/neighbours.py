"""The files that a process has loaded, found by their text so that few have to be parsed."""

import functools
import linecache
import re
import sys
from pathlib import Path

from syncbench._source.paths import is_installed
from syncbench._source.points import File
from syncbench._source.syntax import tree_of

_NOT_THE_USERS = frozenset(["torch", "syncbench", *sys.stdlib_module_names])


class LoadedFiles:
    def __init__(self, parsed: dict[str, File]) -> None:
        """`parsed` are those on the routes, by path."""
        self._parsed = dict(parsed)
        self._texts = functools.cache(self._texts_of)
        self._matching = functools.cache(self._files_matching)

    def beside(self, file: File, pattern: str) -> list[File]:
        """The user's other files, or those of the same library, that match."""
        package = None if file.is_users else file.name.partition("/")[0].removesuffix(".py")
        return [each for each in self._matching(package, pattern) if each is not file]

    def _files_matching(self, package: str | None, pattern: str) -> list[File]:
        paths = [path for path, text in self._texts(package).items() if re.search(pattern, text)]
        for path in paths:
            if path not in self._parsed:
                self._parsed[path] = File(Path(path).name, tree_of(path), is_users=package is None)
        return [self._parsed[path] for path in paths]

    def _texts_of(self, package: str | None) -> dict[str, str]:
        paths = []
        for name, module in sorted(sys.modules.copy().items()):
            top = name.partition(".")[0]
            if top == package if package else top not in _NOT_THE_USERS:
                path = _path_of(module)
                paths += [path] if path and (package or not is_installed(Path(path))) else []
        return {path: "".join(linecache.getlines(path)) for path in paths}


def _path_of(module: object) -> str | None:
    """Not by `getattr`, which makes a lazy module load."""
    try:
        path = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return None
    return path if isinstance(path, str) and path.endswith(".py") else None
