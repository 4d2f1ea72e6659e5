"""Reading the tensors in files of `torch.save` and of safetensors, with no torch and none of their code."""

import json
import math
import mmap
import pickle
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from syncbench._capture.tensors.summaries import Block, Summariser, Summary

_OLD_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_LARGEST_INDEX = 100_000_000
_MOST_NUMBERS = 1000
_TYPES = (
    # torch's name, its storage class, safetensors' name, and how NumPy holds it
    ("float64", "DoubleStorage", "F64", "<f8"),
    ("float32", "FloatStorage", "F32", "<f4"),
    ("float16", "HalfStorage", "F16", "<f2"),
    ("bfloat16", "BFloat16Storage", "BF16", "<u2"),
    ("int64", "LongStorage", "I64", "<i8"),
    ("int32", "IntStorage", "I32", "<i4"),
    ("int16", "ShortStorage", "I16", "<i2"),
    ("int8", "CharStorage", "I8", "i1"),
    ("uint64", "", "U64", "<u8"),
    ("uint32", "", "U32", "<u4"),
    ("uint16", "", "U16", "<u2"),
    ("uint8", "ByteStorage", "U8", "u1"),
    ("bool", "BoolStorage", "BOOL", "u1"),
    ("float8_e4m3fn", "", "F8_E4M3", "u1"),
    ("float8_e5m2", "", "F8_E5M2", "u1"),
    ("complex64", "ComplexFloatStorage", "C64", "<c8"),
    ("complex128", "ComplexDoubleStorage", "", "<c16"),
)
_DTYPES = {name: row[0] for row in _TYPES for name in row[:3] if name}
_NUMPY_TYPES = {row[0]: np.dtype(row[3]) for row in _TYPES}
_PARTS_OF_A_MODULE = ("_modules", "_parameters", "_buffers")

OPTIMIZER_STATE = "state.*"
"""Stands for the numbers of an optimizer's parameters, which change when those are regrouped."""


class UnreadableError(Exception):
    pass


@dataclass(frozen=True)
class Stored:
    """Where a tensor lies in its file."""

    dtype: str
    shape: tuple[int, ...]
    offset: int
    strides: tuple[int, ...] | None = None
    """In elements. None if it is contiguous."""


def contents(path: Path) -> Iterator[tuple[str, Stored | float]]:
    """The tensors and the plain numbers by name. Nothing, for any other kind of file."""
    with path.open("rb") as file:
        head = file.read(32)
        try:
            if head.startswith(b"PK\3\4") and path.suffix != ".distcp":  # which is many archives in a row
                yield from _in_archive(file)
            elif head[8:9] == b"{" and int.from_bytes(head[:8], "little") <= _LARGEST_INDEX:
                yield from _in_safetensors(file)
            elif _OLD_TORCH_MAGIC in head:
                raise UnreadableError
        except Exception as error:  # a damaged pickle can raise anything
            raise UnreadableError from error


def summary_of(path: Path, stored: Stored, summariser: Summariser) -> Summary:
    kind = _NUMPY_TYPES[stored.dtype]
    strides = stored.strides and tuple(stride * kind.itemsize for stride in stored.strides)
    with path.open("rb") as file:  # mapped anew for each tensor, so that its pages are given back
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        tensor = np.ndarray(stored.shape, kind, memory, stored.offset, strides or None)
    except (TypeError, ValueError) as error:
        raise UnreadableError from error
    if kind.kind == "c":
        tensor = np.stack([tensor.real, tensor.imag], axis=-1)
    flat = tensor.reshape(-1) if tensor.flags.c_contiguous else tensor.flat

    def read(part: slice) -> Block:
        block = flat[part]
        values = (block.astype("<u4") << 16).view("<f4") if stored.dtype == "bfloat16" else block
        return block.tobytes(), values.astype(np.float64)

    with np.errstate(all="ignore"):
        return summariser.summary(tensor.dtype.name if kind.kind == "c" else stored.dtype, tensor.shape, read)


def _in_safetensors(file: IO[bytes]) -> Iterator[tuple[str, Stored]]:
    file.seek(0)
    size = int.from_bytes(file.read(8), "little")
    for name, entry in json.loads(file.read(size)).items():
        if name != "__metadata__":
            yield (
                name,
                Stored(_DTYPES[entry["dtype"]], tuple(entry["shape"]), 8 + size + entry["data_offsets"][0]),
            )


def _in_archive(file: IO[bytes]) -> Iterator[tuple[str, Stored | float]]:
    archive = zipfile.ZipFile(file)
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "data.pkl" not in entries:
        return

    def place_of(key: str) -> int:
        entry = entries[f"data/{key}"]
        if entry.compress_type != zipfile.ZIP_STORED:
            raise UnreadableError
        file.seek(entry.header_offset + 26)
        return entry.header_offset + 30 + int(sum(struct.unpack("<HH", file.read(4))))

    with archive.open(entries["data.pkl"]) as pickled:
        root = _InertUnpickler(pickled).load()
    numbers = 0
    for name, value in _leaves(root, (), set()):
        if isinstance(value, _Inert):
            (_, storage_type, key, *_), start, shape, strides, *rest = value.arguments
            dtype = _DTYPES[(rest[2] if type(value).__name__.endswith("v3") else storage_type).__name__]
            offset = place_of(key) + start * _NUMPY_TYPES[dtype].itemsize if math.prod(shape) else 0
            yield name, Stored(dtype, tuple(shape), offset, tuple(strides))
        elif (numbers := numbers + 1) <= _MOST_NUMBERS and abs(value) < 1e300:
            yield name, float(value)


def _leaves(value: Any, path: tuple[str, ...], above: set[int]) -> Iterator[tuple[str, Any]]:
    """`above` holds the containers on the way, since a pickle may lead in a circle."""
    if type(value) in (int, float) or type(value).__name__ in ("_rebuild_tensor_v2", "_rebuild_tensor_v3"):
        yield ".".join(path), value
    elif id(value) not in above:
        above.add(id(value))
        for key, part in _parts(value):
            yield from _leaves(part, (*path, key) if key and key not in _PARTS_OF_A_MODULE else path, above)
        # An object is entered once, but a list that two keys share is entered under both.
        if not isinstance(value, _Inert) or not value.state:
            above.remove(id(value))


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, _Inert):
        is_wrapper = type(value).__name__.startswith("_rebuild_parameter")
        parts = (value.arguments[0],) if is_wrapper else (value.arguments, value.state, value.entries)
        yield from (("", part) for part in parts)
    elif isinstance(value, dict):
        for key, part in value.items():
            if key == "state" and "param_groups" in value and isinstance(part, dict):
                yield from ((OPTIMIZER_STATE, state) for state in part.values())
            else:
                yield str(key) if isinstance(key, str | int) else "?", part
    elif isinstance(value, list | tuple):
        yield from ((str(index), part) for index, part in enumerate(value))


class _Inert:
    """Stands in for every class and function that a pickle names, and only notes what it is given."""

    arguments: tuple[Any, ...]
    state: Any
    entries: dict[Any, Any]

    def __new__(cls, *arguments: Any, **_: Any) -> "_Inert":
        self = super().__new__(cls)
        self.arguments, self.state, self.entries = arguments, None, {}
        return self

    def __call__(self, *arguments: Any) -> "_Inert":
        return _Inert(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, value: Any) -> None:
        self.entries[len(self.entries)] = value


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type(name, (_Inert,), {})

    def persistent_load(self, storage: Any) -> Any:
        return storage
