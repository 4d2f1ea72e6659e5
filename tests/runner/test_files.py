import pytest

from syncbench._errors import UsageError
from syncbench._runner.files import BUILT_IN, find_cases

CASE = '"""Does a\nthing.\n\nMore."""\ndef before(device): return list\ndef after(device): return list\n'


def test_no_arguments_mean_every_built_in_case():
    assert tuple(file.name for file in find_cases([])) == BUILT_IN


@pytest.mark.parametrize(
    "content",
    [
        CASE.encode("utf-8-sig"),
        CASE.replace("\n", "\r\n").encode(),
        f"# coding: latin-1\n{CASE}# é".encode("latin-1"),
    ],
)
def test_a_file_is_read_as_python_reads_it(tmp_path, content):
    path = tmp_path / "ma vérification.PY"
    path.write_bytes(content)
    (file,) = find_cases([path, str(path)])
    assert (file.name, file.summary) == ("ma vérification", "Does a thing.")


def test_namesakes_are_told_apart(tmp_path):
    paths = [tmp_path / name for name in ("a/x/case.py", "b/x/case.py", "ema_update.py", "other.py")]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(CASE)
    names = [file.name for file in find_cases([*paths, "ema_update"])]
    assert names == ["a/x/case.py", "b/x/case.py", "ema_update.py", "other", "ema_update"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", ": it has no variants"),
        (b'{"format": 1}', ": it has no variants"),
        (b"def before(device):\n<<<<<<< HEAD\n", ":2: not valid Python"),
        (b"\x89PNG\x00\x00", "not valid Python"),
        (b"before = " + b"-" * 100_000 + b"1", "not valid Python: .+"),
        (CASE.encode("utf-16"), "save it as UTF-8"),
        (b"#" * 10_000_001, "larger than 10 MB"),
    ],
    ids=["empty", "json", "conflict", "binary", "deep", "utf-16", "huge"],
)
def test_a_file_that_is_no_case(tmp_path, content, cause):
    path = tmp_path / "case.py"
    path.write_bytes(content)
    with pytest.raises(UsageError, match=rf"case\.py.*{cause}"):
        find_cases([path])


def test_a_name_that_is_no_file(tmp_path):
    with pytest.raises(UsageError, match="ema-update: no such case or file; did you mean ema_update"):
        find_cases(["ema-update"])
    with pytest.raises(UsageError, match="zzz: no such case or file; the built-in ones are averaged_model"):
        find_cases(["zzz"])
    with pytest.raises(UsageError, match=r"it is a folder; name its files, as in .*\*\.py"):
        find_cases([tmp_path])
