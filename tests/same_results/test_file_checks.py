"""The files that `--same` names."""

import json

import pytest

from syncbench._errors import UsageError
from syncbench._same_results.file_checks import file_check
from syncbench._sandbox.same_files import read_output

ROUNDING = "equal up to rounding"


@pytest.mark.parametrize(
    ("before", "after", "outcome", "detail"),
    [
        (b'{"a": 1, "b": [NaN, Infinity]}', b'{"b":[NaN,Infinity],\r\n"a":1}', "same", "equal (3 values)"),
        ("[1.5]".encode("utf-16"), b"\xef\xbb\xbf[1.5]", "same", "equal (1 value)"),
        (b"[0.1]", b"[0.10000000149011612]", ROUNDING, "[0] differs most, by 1.5e-08 of its value"),
        (b"[0.1]", b"[0.100001]", "changed", "[0] went from 0.1 to 0.100001"),
        (b"[1e-30]", b"[0.0]", "changed", "1e-30 to 0.0"),
        (b"[100000001]", b"[100000002]", "changed", "100000002"),
        (b"[1.5]", b"[1" + b"0" * 400 + b"]", "changed", "1.5 to 1000"),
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
        (b'{"a": 1}\n', b'{"a": 1}\n{"a": 2}\n', "changed", "a in row 2 went from nothing to 2"),
        (b"a\nb\n", b"a\r\nb", "same", "text is equal (2 lines)"),
        (b"a\nb\n", b"a\n\xff\nd", "changed", "line 2 differs, and 1 more"),
        (b"\xfe", b"\xff", "changed", "line 1 differs"),
        (b"step 1: loss=4.5e-1", b"step 1: loss=nan", "changed", "line 1 went from 0.45 to NaN"),
        (b"[" * 100_000, b"[" * 100_001, "changed", "line 1"),
        (b"1", None, "changed", "only before wrote"),
        (None, None, "not checked", "neither side wrote"),
        (b"", b"", "not checked", "empty"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_files(before, after, outcome, detail):
    check = file_check("out", before, after)
    assert (check.outcome, check.passed) == (outcome, outcome in ("same", ROUNDING))
    assert detail in check.detail


def as_csv(separator=",", top="", point="."):
    def write(rows):
        lines = [separator.join(map(str, row)).replace(".", point) for row in [("time", "loss"), *rows]]
        return top + "\n".join(lines) + "\n"

    return write


FORMS = {
    "a.json": lambda rows: json.dumps({"time": rows[0][0], "loss": [loss for _, loss in rows]}),
    "a.jsonl": lambda rows: "".join(json.dumps({"time": t, "loss": loss}) + "\n\n" for t, loss in rows),
    "a.csv": as_csv(),
    "semicolons.csv": as_csv(";", point=","),
    "excel.csv": as_csv(";", top="sep=;\n"),
    "titled.csv": as_csv(", ", top="My run\n\n"),
    "a.tsv": as_csv("\t"),
    "bars.CSV": as_csv("|"),
}
UNNAMED = {
    "rows.jsonl": lambda rows: "\n".join(map(json.dumps, rows)),
    "headless.csv": lambda rows: "\n".join(f"{t},{loss}" for t, loss in rows),
    "train.log": lambda rows: "\n".join(f"[12:00:{t}] loss:{loss}" for t, loss in rows),
}


def log(name, clock, losses, encoding="utf-8", newline="\n"):
    rows = [(clock + index / 4, loss) for index, loss in enumerate(losses)]
    return (FORMS | UNNAMED)[name](rows).replace("\n", newline).encode(encoding)


@pytest.mark.parametrize("name", FORMS | UNNAMED)
@pytest.mark.parametrize(
    "saved_as", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}, {"encoding": "utf-16"}]
)
def test_a_time_stamp_excuses_only_itself(name, saved_as):
    def check(losses):
        after = log(name, 20, losses, **saved_as)
        return file_check(name, log(name, 10, [5.5, 4.5]), after, lambda: log(name, 30, [5.5, 4.5]))

    changed = check([5.5, 4.6])
    assert (changed.outcome, changed.passed) == ("changed", False)
    assert "went from 4.5 to 4.6" in changed.detail
    excused = check([5.5, 4.5])
    assert excused.passed
    if name in FORMS:
        assert excused.outcome == "same"
        assert excused.detail.endswith("apart from time, which differs in every run")
    else:  # nothing says that this column is a time
        assert excused.outcome == "not deterministic"


def test_the_separator_and_the_order_of_columns_are_no_change():
    assert file_check("a.csv", b'step,loss\n1,"0.5"\n', b"loss;step\r\n0,5;1\r\n\r\n").outcome == "same"


def test_a_time_that_repeats_is_data():
    before = log("a.csv", 10, [5.5, 4.5])
    assert file_check("a.csv", before, log("a.csv", 20, [5.5, 4.5]), lambda: before).outcome == "changed"


@pytest.mark.parametrize(("factor", "outcome"), [(1.002, "not deterministic"), (2, "changed")])
def test_a_loss_that_varies_a_little_excuses_no_large_change(factor, outcome):
    before, after, again = (log("a.csv", 10, [n * one for n in range(1, 7)]) for one in (1, factor, 1.001))
    assert file_check("a.csv", before, after, lambda: again).outcome == outcome


def test_the_tolerance():
    assert file_check("out", b"[0.1]", b"[0.10000000149011612]", tolerance=0).outcome == "changed"
    assert file_check("out", b"[0.1]", b"[0.101]", tolerance=0.02).outcome == ROUNDING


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
