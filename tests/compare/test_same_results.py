import pytest

from syncbench._compare.same_files import read_output
from syncbench._compare.same_results import file_check, parameters_check
from syncbench._errors import UsageError


@pytest.mark.parametrize(
    ("digests", "outcome", "passed"),
    [
        (("a", "a"), "same", True),
        (("a", "b"), "changed", False),
        (("a", "b", "a"), "changed", False),
        (("a", "b", "c"), "not deterministic", True),
        ((None, None), "not checked", True),
        (("a", None), "not checked", True),
    ],
)
def test_parameters(digests, outcome, passed):
    check = parameters_check(*digests)
    assert (check.outcome, check.passed) == (outcome, passed)


@pytest.mark.parametrize(
    ("before", "after", "outcome", "detail"),
    [
        (b'{"a": 1, "b": [NaN, Infinity]}', b'{"b":[NaN,Infinity],\r\n"a":1}', "same", "equal (3 values)"),
        ("[1.5]".encode("utf-16"), b"\xef\xbb\xbf[1.5]", "same", "equal (1 value)"),
        (b"[0.1]", b"[0.10000000149011612]", "same", "up to float32 rounding"),
        (b"[0.1]", b"[0.100001]", "changed", "[0] went from 0.1 to 0.100001"),
        (b"[1e-30]", b"[0.0]", "changed", "1e-30 to 0.0"),
        (b"[100000001]", b"[100000002]", "changed", "100000002"),
        (b"[1]", b"[true]", "changed", "1 to true"),
        (b"[Infinity]", b"[-Infinity]", "changed", "Infinity to -Infinity"),
        (
            b'{"loss": [4.1, 3.9]}',
            b'{"loss": [0.0, NaN]}',
            "changed",
            "loss[0] went from 4.1 to 0.0, and 1 more",
        ),
        (b"[1, 2]", b"[1]", "changed", "[1] went from 2 to nothing"),
        (b'{"a": []}', b'{"a": {}}', "changed", "a went from [] to {}"),
        (b"a\nb\n", b"a\r\nb", "same", "text is equal (2 lines)"),
        (b"a\nb\n", b"a\n\xff\nd", "changed", "line 2 differs, and 1 more"),
        (b"step 1: loss=4.5e-1", b"step 1: loss=nan", "changed", "line 1 went from 4.5e-1 to nan"),
        (b"[" * 100_000, b"[" * 100_001, "changed", "line 1"),
        (b"1", None, "changed", "only before wrote"),
        (None, None, "not checked", "neither side wrote"),
        (b"", b"", "not checked", "empty"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_files(before, after, outcome, detail):
    check = file_check("out", before, after)
    assert (check.outcome, check.passed) == (outcome, outcome == "same")
    assert detail in check.detail


@pytest.mark.parametrize(
    ("after", "outcome"),
    [
        (b'{"seconds": 2, "loss": [5, 4]}', "not deterministic"),
        (b'{"seconds": 2, "loss": [5, 0]}', "changed"),
    ],
)
def test_a_time_in_the_file_does_not_excuse_a_changed_loss(after, outcome):
    before, again = b'{"seconds": 1, "loss": [5, 4]}', b'{"seconds": 3, "loss": [5, 4]}'
    assert file_check("out", before, after, again).outcome == outcome


@pytest.mark.parametrize("template", ['{"hub_token": "%s"}', "url = https://me:%s@host/", "password: %s"])
def test_secrets_in_the_file_stay_out_of_the_report(template):
    before, after = ((template % secret).encode() for secret in ("opensesame1", "opensesame2"))
    check = file_check("out", before, after)
    assert check.outcome == "changed"
    assert "sesame" not in check.detail


def test_a_huge_file_is_refused(tmp_path):
    (tmp_path / "out").write_bytes(b"123")
    with pytest.raises(UsageError, match=r"out: it is larger than .* --max-size"):
        read_output(tmp_path / "out", "out", 2)
