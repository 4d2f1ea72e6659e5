"""The few places where a run's writes are real, and so shared with the other runs."""

import getpass
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from syncbench._errors import UsageError

EVERYWHERE = Path("/")
_LIBRARY = re.compile(
    r"(?<![a-z])(?:hub|xet|hf|huggingface|(?:torch)?inductor|triton|cuda|nv)(?![a-z])", re.I
)


@dataclass(frozen=True)
class AllowList:
    named: list[Path]
    """By `--allow-write`."""
    caches: list[Path]
    """What lies in them is a download or is keyed by content, so one side cannot mislead the other."""
    variables: dict[str, str]
    """They keep each library on its cache, though the run's temporary folder or checkout is elsewhere."""

    @classmethod
    def of(cls, named: Sequence[str], checkout: Path, spare: Path) -> "AllowList":
        """A compiler whose cache does not exist yet, or cannot be shared, gets one in `spare`."""
        if missing := [name for name in named if not os.path.exists(name)]:
            raise UsageError(f"--allow-write {missing[0]}: it does not exist; make it, or name its folder")
        caches, variables = [], {}
        private = (checkout, os.path.expanduser("~"), tempfile.gettempdir(), _datasets_cache())
        homes = [Path(each).resolve() for each in private]

        def is_only_a_cache(folder: Path) -> bool:
            """`TRITON_CACHE_DIR=/scratch/me` must not open all of /scratch/me."""
            name = folder.parent.name if folder.name in ("cache", "ComputeCache") else folder.name
            return bool(_LIBRARY.search(name)) and not any(h.is_relative_to(folder.resolve()) for h in homes)

        for folder in filter(is_only_a_cache, _download_folders()):
            with suppress(OSError):  # then the library could not make it either
                if not folder.resolve().is_relative_to(checkout):
                    folder.mkdir(parents=True, exist_ok=True)
                caches.append(folder.resolve(strict=True))
        for variable, default in _compiler_caches().items():
            folder = _named_by(variable, default)
            if os.path.isdir(folder) and is_only_a_cache(folder):
                caches.append(folder := folder.resolve())
            else:
                folder = spare / variable
            variables[variable] = str(folder)
        return cls([Path(name).resolve() for name in named], caches, variables)

    def is_named(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.named))

    def holds(self, path: Path) -> bool:
        return self.is_named(path) or any(map(path.is_relative_to, self.caches))


def _named_by(variable: str, default: Path | str) -> Path:
    return Path(os.path.expanduser(os.environ.get(variable) or default))


def _user_cache() -> Path:
    return _named_by("XDG_CACHE_HOME", "~/.cache")


def _hugging_face_home() -> Path:
    return _named_by("HF_HOME", _user_cache() / "huggingface")


def _datasets_cache() -> Path:
    """Never shared: a dataset's `map` is cached there, under a key that misses many edits."""
    return _named_by("HF_DATASETS_CACHE", _hugging_face_home() / "datasets")


def _download_folders() -> Iterator[Path]:
    hugging_face = _hugging_face_home()
    yield _named_by("HF_HUB_CACHE", _named_by("HUGGINGFACE_HUB_CACHE", hugging_face / "hub"))
    yield _named_by("HF_XET_CACHE", hugging_face / "xet")
    yield _named_by("TORCH_HOME", _user_cache() / "torch") / "hub"


def _compiler_caches() -> dict[str, Path]:
    user = str(os.getuid())
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    return {
        "TORCHINDUCTOR_CACHE_DIR": Path(tempfile.gettempdir(), f"torchinductor_{user}"),
        "TRITON_CACHE_DIR": _named_by("TRITON_HOME", "~") / ".triton/cache",
        "CUDA_CACHE_PATH": Path("~/.nv/ComputeCache"),
    }
