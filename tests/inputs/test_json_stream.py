"""The streaming reader against the standard library's, wherever the chunks are cut."""

import json
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from syncbench._errors import UsageError
from syncbench._inputs.json_stream import JsonStream
from syncbench._inputs.repair import repaired

TEXTS = st.lists(
    st.sampled_from(['"', "\\", "}, {", "]", "[", "é", "\n", "u", "nan", ": ,"]), max_size=4
).map("".join)
SCALARS = st.none() | st.booleans() | st.integers(-9, 9) | TEXTS
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)
EVENTS = st.lists(st.dictionaries(TEXTS, VALUES, max_size=2), max_size=4)
quick = settings(derandomize=True, max_examples=120, deadline=None, database=None)


def streamed(text, chunk_size):
    chunks = (text[start : start + chunk_size] for start in range(0, len(text), chunk_size))
    stream, found = JsonStream(Path("t.json"), chunks), {}
    for key in stream.keys():  # noqa: SIM118
        if key == "events":
            found[key] = [event for batch in stream.batches(msgspec.json.decode) for event in batch]
        elif key == "kept":
            found[key] = stream.value(msgspec.json.decode)
        else:
            stream.skip()
    stream.require_end()
    return found


@quick
@given(VALUES, EVENTS, VALUES, st.integers(1, 60), st.sampled_from([None, 1]))
def test_it_reads_what_json_wrote(skipped, events, kept, chunk_size, indent):
    text = json.dumps({"skipped": skipped, "events": events, "kept": kept}, indent=indent).encode()
    assert streamed(text, chunk_size) == {"events": events, "kept": kept}
    assert json.loads(repaired(text)) == json.loads(text)


def test_a_file_cut_anywhere_is_called_truncated():
    text = json.dumps({"a": [1, "x"], "events": [{"b": 'é"}, {'}, {"c": [{}, {}]}], "kept": 12.5}).encode()
    for length in range(len(text)):
        with pytest.raises(UsageError, match="truncated"):
            streamed(text[:length], 7)


@pytest.mark.parametrize("chunk_size", [1, 5, 1000])
@pytest.mark.parametrize(
    ("text", "value"),
    [
        (rb'"C:\Users\new\x.py"', r"C:\Users\new\x.py"),
        (rb'"C:\user\"', "C:\\user\\"),
        (b'"a\xffb"', "a\N{REPLACEMENT CHARACTER}b"),
        (b'"a\nb"', "a\nb"),
        (b'"5" disk"', '5" disk'),
        (b'""a" [b"', '"a" [b'),
        (rb'"\ud800"', "?"),
        (b"[inf, -inf, NaN, -nan(ind), Infinity, null, -1,]", [None] * 6 + [-1]),
        (b"", None),
    ],
)
def test_known_faults_of_profilers_are_mended(text, value, chunk_size):
    assert streamed(b'{"events": [{"a": %s, "b": 1}]}' % text, chunk_size) == {
        "events": [{"a": value, "b": 1}]
    }
