import linecache

import pytest

from syncbench._source.statements import statement_at


def statement(tmp_path, source, line):
    path = tmp_path / "code.py"
    path.write_text(source)
    linecache.clearcache()
    return statement_at(str(path), line)


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("log(loss.item(), step)\n", 1),
        ("log(loss.item(), step)  # why\n", 1),
        ("# above\nlog(\n    loss.item(),  # why\n\n    step,\n)\n", 3),
        ("log(loss.item(),\n    step)\n", 2),
        ("if True:\n\tlog(loss.item(), \\\n step)", 2),
    ],
)
def test_comments_and_wrapping_do_not_change_a_statement(tmp_path, source, line):
    assert statement(tmp_path, source, line) == "log(loss.item(), step)"


def test_a_compound_statement_is_its_header(tmp_path):
    assert statement(tmp_path, "if (a\n    and b.any()):\n    work()\n", 2) == "if (a and b.any()):"


def test_a_hash_in_a_string_is_no_comment(tmp_path):
    assert statement(tmp_path, "print('#', x)\n", 1) == "print('#', x)"


def test_source_that_is_gone_or_broken_does_not_raise(tmp_path):
    assert statement(tmp_path, "x = 1\n", 5) == ""
    assert statement(tmp_path, "x.item()\nf(\n", 1) == "x.item()"
