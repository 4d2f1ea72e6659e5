"""Reading TensorBoard's event files, whose bytes differ in every run since each event holds its time."""

import struct
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

from syncbench._same_results.cells import Place

# The numbers of the fields in event.proto and summary.proto.
_WALL_TIME, _STEP, _SUMMARY = 1, 2, 5
_TAG, _SIMPLE_VALUE = 1, 2


def is_event_file(head: bytes) -> bool:
    return b"brain.Event:" in head[12:64]


def events(file: IO[bytes]) -> Iterator[tuple[Place, Any]]:
    """Each logged value and its step, by its tag. What is no scalar stays bytes."""
    rows: Counter[str] = Counter()
    while header := file.read(12):  # the length, and its checksum
        event = dict(_fields(file.read(int.from_bytes(header[:8], "little"))))
        file.read(4)
        step = event.pop(_STEP, 0)
        event.pop(_WALL_TIME, None)
        values = [dict(_fields(value)) for _, value in _fields(event.pop(_SUMMARY, b""))]
        for value in (*values, *filter(None, [event])):
            tag = "other events" if value is event else value.pop(_TAG, b"").decode(errors="replace")
            row, rows[tag] = rows[tag], rows[tag] + 1
            yield (tag, row, "step"), step
            for number, field in value.items():
                is_scalar = number == _SIMPLE_VALUE and value is not event
                yield (
                    (tag, row) if is_scalar else (tag, row, number),
                    struct.unpack("<f", field)[0] if is_scalar else field,
                )


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Of a protocol buffer: integers, and bytes for all else."""
    position = 0

    def integer() -> int:
        nonlocal position
        value = shift = 0
        while True:
            byte, position = message[position], position + 1
            value, shift = value | (byte & 127) << shift, shift + 7
            if byte < 128:
                return value

    while position < len(message):
        number, encoding = divmod(integer(), 8)
        if encoding == 0:
            yield number, integer()
        else:
            size = integer() if encoding == 2 else {1: 8, 5: 4}[encoding]
            yield number, message[position : position + size]
            position += size
