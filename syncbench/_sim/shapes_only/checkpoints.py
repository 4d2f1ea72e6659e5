"""Saving and loading under `--shapes-only`: no cost for what has no values, and a mark on the file."""

import contextlib
import functools
import inspect
import io
import json
import os
import struct
import zipfile
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from syncbench._sim.device import values
from syncbench._sim.device.placement import tensors_in
from syncbench._sim.private.dispatcher import KERNELS
from syncbench._sim.private.internals import functions_unseen
from syncbench._sim.private.patching import Patches

NO_VALUES = "syncbench_shapes_only_no_values"
"""Marks a checkpoint that holds invented values, so that they are known as such when it is loaded."""
_MAPPED_BYTES = 64 << 20
"""A larger file of real weights is mapped, not read."""
_SEARCHED_BYTES = 1 << 20
_PATHS = (str, os.PathLike)


class _ArchiveWriter:
    """A storage with no values becomes an empty record, so that a plain `torch.load` refuses the file."""

    def __init__(self, archive: Any) -> None:
        self._archive = archive
        self.invented: dict[str, int | None] = {}
        """By record: the constant of a storage with no values, or None for one that has them."""

    def write_record(self, name: str, data: Any, nbytes: int) -> None:
        if isinstance(data, torch.UntypedStorage) and values.is_invented(data):
            self.invented[name] = values.constant_of(data) if values.has_no_values(data) else None
            if values.has_no_values(data):
                data, nbytes = "", 0
        self._archive.write_record(name, data, nbytes)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._archive, name)


class _ArchiveReader:
    def __init__(self, archive: Any) -> None:
        self._archive = archive
        self._invented = json.loads(archive.get_record(NO_VALUES))

    def get_storage_from_record(self, name: str, nbytes: int, kind: type) -> Any:
        if (constant := self._invented.get(name)) is not None:
            with functions_unseen(), KERNELS.excluded():
                return values.tensor_without_values((nbytes,), (1,), torch.uint8, constant)
        tensor = self._archive.get_storage_from_record(name, nbytes, kind)
        if name in self._invented:
            values.mark_invented(tensor)
        return tensor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._archive, name)


def _write_archive(write: Callable[..., None], obj: object, archive: Any, *args: Any, **kwargs: Any) -> None:
    writer = _ArchiveWriter(archive)
    write(obj, writer, *args, **kwargs)
    if writer.invented:
        listing = json.dumps(writer.invented)
        archive.write_record(NO_VALUES, listing, len(listing))


def _read_archive(read: Callable[..., Any], archive: Any, *args: Any, **kwargs: Any) -> Any:
    if not archive.has_record(NO_VALUES):
        return read(archive, *args, **kwargs)
    return read(_ArchiveReader(archive), *args, **{**kwargs, "overall_storage": None})


def _read_legacy(read: Callable[..., Any], file: Any, *args: Any, **kwargs: Any) -> Any:
    loaded = read(file, *args, **kwargs)
    if isinstance(file, io.BytesIO):
        is_invented = file.getvalue().endswith(NO_VALUES.encode())
    else:
        is_invented = isinstance(name := getattr(file, "name", None), str) and _ends_with_mark(name)
    return _as_invented(loaded) if is_invented else loaded


def _ends_with_mark(path: str) -> bool:
    """`pickle` may have put more behind it."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - _SEARCHED_BYTES, 0))
        return NO_VALUES.encode() in file.read()
    return False


def _load(load: Callable[..., Any], f: Any, *args: Any, **kwargs: Any) -> Any:
    is_large = isinstance(f, _PATHS) and zipfile.is_zipfile(f) and os.path.getsize(f) > _MAPPED_BYTES
    if is_large and kwargs.get("mmap") is None:
        kwargs["mmap"] = True
    return load(f, *args, **kwargs)


class _LegacyWriter:
    def __init__(self) -> None:
        self._pickled_invented = 0

    def write_storage(self, write: Callable[..., None], storage: torch.UntypedStorage, *args: Any) -> None:
        self._pickled_invented += values.is_invented(storage)
        write(storage, *args)

    def save_legacy(self, save: Callable[..., None], obj: object, file: Any, *args: Any) -> None:
        """`pickle` uses this format too. It has no room for holes, or for a mark but at its end."""
        before = self._pickled_invented
        save(obj, file, *args)
        if self._pickled_invented > before:
            file.write(NO_VALUES.encode())


def _save_safetensors(
    save: Callable[..., None], tensors: Any, filename: Any, metadata: Any = None, **options: Any
) -> None:
    if isinstance(tensors, dict) and any(map(values.is_invented, tensors_in(tensors.values()))):
        _write_with_holes(tensors, os.fspath(filename), {NO_VALUES: "", **(metadata or {})})
    else:
        save(tensors, filename, metadata, **options)


def _open_safetensors(open_file: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    file = open_file(*args, **kwargs)
    return _InventedSource(file) if NO_VALUES in (file.metadata() or {}) else file


def _serialise_safetensors(save: Callable[..., bytes], tensors: Any, metadata: Any = None) -> bytes:
    if isinstance(tensors, dict) and any(map(values.is_invented, tensors_in(tensors.values()))):
        metadata = {NO_VALUES: "", **(metadata or {})}
    return save(tensors, metadata)


def _write_with_holes(tensors: dict[str, Tensor], path: str, metadata: dict[str, str]) -> None:
    """A safetensors file of full length, in which tensors with no values take no room on the disk."""
    widest_first = sorted(tensors.items(), key=lambda item: -item[1].itemsize)  # which keeps all aligned
    header: dict[str, object] = {"__metadata__": metadata}
    end = 0
    for name, tensor in widest_first:
        if not tensor.is_contiguous():
            raise ValueError(
                f"You are trying to save a non contiguous tensor: `{name}`, which is not allowed."
            )
        offsets = [end, end := end + tensor.nbytes]
        header[name] = {"dtype": _type_name(tensor.dtype), "shape": tensor.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for _, tensor in widest_first:
            on_host = tensor.detach().to("cpu")  # the download that safetensors makes
            if values.has_no_values(on_host):
                file.seek(on_host.nbytes, os.SEEK_CUR)
            else:
                file.write(on_host.reshape(-1).view(torch.uint8).numpy().tobytes())
        file.truncate()


@functools.cache
def _type_name(dtype: torch.dtype) -> str:
    from safetensors.torch import save

    sample = save({"sample": torch.zeros(1, dtype=dtype, device="cpu")})
    return str(json.loads(sample[8 : 8 + struct.unpack_from("<Q", sample)[0]])["sample"]["dtype"])


class _InventedSource:
    """An open safetensors file with no values, or a slice of one: it marks each tensor that it gives."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._source, name)
        finish = _InventedSource if name == "get_slice" else _as_invented
        return (
            (lambda *args, **kwargs: finish(method(*args, **kwargs))) if inspect.isroutine(method) else method
        )

    def __getitem__(self, index: Any) -> Any:
        return _as_invented(self._source[index])

    def __enter__(self) -> "_InventedSource":
        self._source.__enter__()
        return self

    def __exit__(self, *details: object) -> None:
        self._source.__exit__(*details)


def _as_invented(loaded: Any) -> Any:
    if isinstance(loaded, Tensor) and loaded.is_floating_point():
        values.lose_values(loaded)
    elif isinstance(loaded, Tensor | torch.TypedStorage | torch.UntypedStorage):
        values.mark_invented(loaded)
    elif isinstance(loaded, dict | list | tuple):
        for part in loaded.values() if isinstance(loaded, dict) else loaded:
            _as_invented(part)
    return loaded


def install(patches: Patches) -> None:
    legacy = _LegacyWriter()
    for owner in (torch, torch.serialization):
        patches.wrap(owner, "load", _load)
    patches.wrap(torch.serialization, "_save", _write_archive)
    patches.wrap(torch.serialization, "_load", _read_archive)
    patches.wrap(torch.serialization, "_legacy_load", _read_legacy)
    patches.wrap(torch.serialization, "_legacy_save", legacy.save_legacy)
    patches.wrap(torch.UntypedStorage, "_write_file", legacy.write_storage)
    patches.wrap_once_imported("safetensors", "safe_open", _open_safetensors)
    patches.wrap_once_imported("safetensors.torch", "save_file", _save_safetensors)
    patches.wrap_once_imported("safetensors.torch", "save", _serialise_safetensors)
