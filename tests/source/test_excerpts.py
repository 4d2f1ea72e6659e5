from syncbench._source.excerpts import excerpt_at


def excerpt(folder, source, line):
    (folder / "train.py").write_text(source)
    return excerpt_at(str(folder / "train.py"), line)


def test_three_lines_each_side_keep_their_numbers_and_relative_indent(tmp_path):
    source = "def f():\n" + "".join(f"    x{n} = {n}\n" for n in range(2, 8)) + "    if x2:\n        pass\n"
    found = excerpt(tmp_path, source, 7)
    assert found.first_line == 4
    assert found.lines == ["x4 = 4", "x5 = 5", "x6 = 6", "x7 = 7", "if x2:", "    pass"]


def test_a_secret_beside_a_site_is_hidden(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "from-the-environment")
    source = (
        'password = \\\n    "correct horse"\napi_key = "battery staple"\nx.item()  # from-the-environment\n'
    )
    text = "\n".join(excerpt(tmp_path, source, 4).lines)
    assert "x.item()" in text
    assert not any(word in text for word in ("horse", "staple", "environment"))


def test_a_line_with_no_source_has_none(tmp_path):
    assert excerpt(tmp_path, "x = 1\n", 5) is None
