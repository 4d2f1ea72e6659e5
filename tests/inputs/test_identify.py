"""Telling files apart by content, and refusing the bad ones in one line."""

import gzip
import os
import tracemalloc

import pytest

from syncbench._errors import UsageError
from syncbench._inputs import content, identify, json_stream, read_json

CONFLICT = b'{\n<<<<<<< HEAD\n "a": 1\n=======\n "a": 2\n>>>>>>> main\n}\n'


@pytest.fixture
def file_of(tmp_path):
    def write(data):
        (tmp_path / "my fïle.dat").write_bytes(data)
        return tmp_path / "my fïle.dat"

    return write


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_formats_are_known_by_content(file_of, encoding, pack):
    texts = {
        '\r\n{"runs": [{"a": "}\\""}], "format": 1}': "result",
        '{"format": 9}': "result",
        '{"runs": {}, "syncbench_baseline": 1}': "baseline",
        '{"a": {"runs": 1}, "format": "x", "traceEvents": []}': "kineto",
        '[{"name": "é"}, {"ph": "X"}]': "kineto",
    }
    assert {text: identify(file_of(pack(text.encode(encoding)))) for text in texts} == texts


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b"\xef\xbb\xbf \r\n", "it is empty"),
        (gzip.compress(b""), "it is empty"),
        (b'{"deviceProperties": [{"na', "truncated"),
        (gzip.compress(b'{"traceEvents": []}')[:-9], "truncated"),
        (gzip.compress(b"{}")[:10] + b"\xff" * 20, "gzip data is damaged"),
        (b"name,count\n", "not a trace, a result or a baseline"),
        (b'{"lr": 1}', "not a trace, a result or a baseline"),
        (b"[1, 2]", "not a trace, a result or a baseline"),
        (b"[]", "not a trace, a result or a baseline"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\r", "not a trace, a result or a baseline"),
        (b"PK\x03\x04", "zip archive"),
        (b"NVIDIA Tegra Profiler Report 2025@1", "nsys export --type sqlite"),
        (CONFLICT, "merge-conflict marks"),
        (CONFLICT[2:], "merge-conflict marks"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"a":' * 100_000, "nested too deeply"),
    ],
    ids=range(17),
)
def test_a_bad_file_gets_one_line_with_its_name_and_the_cause(file_of, data, cause):
    with pytest.raises(UsageError, match=rf"\A[^\n]*my fïle\.dat: [^\n]*{cause}[^\n]*\Z"):
        identify(file_of(data))


def test_what_is_no_file(tmp_path):
    assert identify(tmp_path) == "folder"
    with pytest.raises(UsageError, match="absent: cannot read it: No such file"):
        identify(tmp_path / "absent")
    with pytest.raises(UsageError, match="a pipe or a device"):
        identify(type(tmp_path)(os.devnull))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" ", "it is empty"),
        (b'{"a": [1', "truncated"),
        (CONFLICT, "merge-conflict marks"),
        (CONFLICT.replace(b"\n", b"\r\n").decode().encode("utf-16"), "merge-conflict marks"),
        (b'{"a": "\xe9"}', "save it as UTF-8"),
        (b'{"a": ' + b"[" * 100_000, "nested too deeply"),
        (b"[]", "Expected `object`"),
    ],
    ids=range(7),
)
def test_read_json_names_the_cause(file_of, data, cause):
    with pytest.raises(UsageError, match=cause):
        read_json(file_of(data), dict)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit_counts_unpacked_bytes_and_can_be_raised(file_of, pack):
    path = file_of(pack(b"{}".ljust(1000)))
    assert read_json(path, dict, max_bytes=1000) == {}
    with pytest.raises(UsageError, match="more than 999 bytes; raise the limit with --max-size"):
        read_json(path, dict, max_bytes=999)


def test_an_oversized_gzip_file_is_unpacked_no_further_than_its_limit(file_of):
    path, max_bytes = file_of(gzip.compress(b" " * 10**6) * 12_000), 10**7
    sizes = []
    with pytest.raises(UsageError, match="too large"):
        sizes.extend(map(len, content.chunks(path, max_bytes)))
    assert sum(sizes) <= max_bytes


def test_an_endless_value_is_refused_in_bounded_memory(file_of, monkeypatch):
    monkeypatch.setattr(json_stream, "LARGEST_VALUE", 10**6)
    path = file_of(gzip.compress(b'{"a": "') + gzip.compress(b"x" * 10**6) * 100)
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match="a single value in it is over 1 MB"):
            identify(path)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
