"""Versions of the libraries that hold sites."""

import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from types import ModuleType

from syncbench._source import paths


def library_versions(files: Iterable[str]) -> dict[str, str]:
    """By import name, for files named from their package down. The user's own packages are left out."""
    names = sorted({file.partition("/")[0].removesuffix(".py") for file in files})
    versions = {name: _installed_version(name) for name in names}
    return {name: version for name, version in versions.items() if version}


def _installed_version(name: str) -> str | None:
    if name in ("syncbench", "__main__") or name in sys.stdlib_module_names:
        return None
    package = sys.modules.get(name)
    file = getattr(package, "__file__", None)
    places = [file] if file else getattr(package, "__path__", ())  # a namespace package has no file
    if not any(paths.is_installed(Path(place).resolve()) for place in places):
        return None
    if version := getattr(package, "__version__", None):
        return str(version)
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:  # the distribution has another name than its package
        distributions = metadata.packages_distributions().get(name)
        return metadata.version(distributions[0]) if distributions else None


def libraries_that_use_torch() -> set[str]:
    """The imported packages that could gain a site in a later release."""
    torch = sys.modules["torch"]
    # The plain lookup, because a lazy module would load on any other.
    modules = ((name, module) for name, module in list(sys.modules.items()) if isinstance(module, ModuleType))
    return {
        name.partition(".")[0]
        for name, module in modules
        if object.__getattribute__(module, "__dict__").get("torch") is torch
    }
