"""Reading the JSON files that syncbench itself writes: results and baselines."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec

from syncbench._errors import UsageError
from syncbench._inputs import faults
from syncbench._inputs.content import LARGEST_DOCUMENT, text_chunks
from syncbench._inputs.formats import Format, identify

T = TypeVar("T")

_DESCRIPTIONS: dict[Format, str] = {
    "result": "a result",
    "baseline": "a baseline",
    "kineto": "a torch.profiler trace",
    "nsight": "an Nsight Systems export",
    "folder": "a folder",
}


class _Header(msgspec.Struct):
    format: Any = None


def read_json(
    path: Path, type: type[T], *, max_bytes: int | None = None, newest_format: int | None = None
) -> T:
    """Decode a whole file. With `newest_format`, its "format" is checked before any other field."""
    text = b"".join(text_chunks(path, max_bytes or LARGEST_DOCUMENT))
    if not text or text.isspace():
        raise UsageError(f"{path}: it is empty")
    try:
        if newest_format is not None:
            _check_format(path, msgspec.json.decode(text, type=_Header).format, newest_format)
        return msgspec.json.decode(text, type=type)
    except msgspec.ValidationError as error:
        what = type.__name__.lower() if hasattr(type, "__struct_fields__") else "file"
        detail = faults.one_line(str(error))
        raise faults.conflicted(path, text) or UsageError(
            f"{path}: it is not a valid {what}: {detail}"
        ) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if "UTF-8" in str(error).upper():
            raise UsageError(f"{path}: its text is neither UTF-8 nor UTF-16; save it as UTF-8") from None
        if "truncated" in str(error):
            raise faults.truncated(path) from None
        raise faults.malformed(path, text, str(error).removeprefix("JSON is malformed: ")) from None
    except RecursionError:
        raise faults.too_deep(path) from None


def require(path: Path, *wanted: Format, max_bytes: int | None = None) -> Format:
    """Identify a file, and refuse it unless it has one of the wanted formats."""
    found = identify(path, max_bytes=max_bytes)
    if found not in wanted:
        names = " or ".join(_DESCRIPTIONS[name] for name in wanted if name != "folder")
        raise UsageError(f"{path}: it is {_DESCRIPTIONS[found]}, not {names}")
    return found


def _check_format(path: Path, found: object, newest: int) -> None:
    if isinstance(found, int) and found > newest:
        cause = (
            f"its format, {faults.one_line(str(found))}, is newer than the {newest} that this syncbench reads"
        )
        raise UsageError(f"{path}: {cause}; upgrade syncbench")
    if isinstance(found, int) and found < 1:
        raise UsageError(f"{path}: its format number is not valid")
