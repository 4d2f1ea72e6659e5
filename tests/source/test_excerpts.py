from syncbench._source.excerpts import excerpt_at, shown_statement_at

SPELLINGS = [
    'KEY = os.getenv("KEY") or "{}"',
    'innocent: Optional[str] = "{}"',
    "# export KEY={}",
    'x = """one\n{}\n"""',
    "x  =  (\n    rb'{}'  # {}\n)",
    "x = f\"{{a!r:>{{n}}}} {{d['{}']}} {}\"",
    "x = 'a\\\n{}'",
    'é = "é" + "{}"',
]


def saved(folder, source):
    file = folder / f"train{len(list(folder.iterdir()))}.py"
    file.write_text(source)
    return str(file)


def test_three_lines_each_side_keep_their_numbers_and_relative_indent(tmp_path):
    source = "def f():\n" + "".join(f"    x{n} = {n}\n" for n in range(2, 8)) + "    if x2:\n        pass\n"
    found = excerpt_at(saved(tmp_path, source), 7)
    assert found.first_line == 4
    assert found.lines == ["x4 = 4", "x5 = 5", "x6 = 6", "x7 = 7", "if x2:", "    pass"]


def test_no_string_or_comment_beside_a_site_is_shown_from_any_distance(tmp_path):
    for spelling in SPELLINGS:
        for gap in range(4):
            text = spelling.format("horse", "horse") + "\n"
            before = text + "pass\n" * gap
            file = saved(tmp_path, before + "y['loss'].item()  # horse\n" + "pass\n" * gap + text)
            found = excerpt_at(file, line := before.count("\n") + 1)
            assert found.lines[line - found.first_line] == "y['loss'].item()"
            assert "horse" not in "".join(found.lines)


def test_the_code_around_the_strings_stays(tmp_path):
    file = saved(tmp_path, 'log("a", step, f"{b}")  # c\nx.item()\n')
    assert excerpt_at(file, 2).lines == ['log("…", step, "…")', "x.item()"]


def test_a_statement_with_a_secret_on_another_of_its_lines(tmp_path):
    file = saved(tmp_path, 'post(x.item(), password=\n    "correct horse")\n')
    assert excerpt_at(file, 1).lines == ["post(x.item(), password=", '    "…")']


def test_statements_that_differ_only_in_a_secret_stay_apart(tmp_path):
    lines = [f'post(x.item(), token="{secret}")\n' for secret in ("correct horse", "battery staple")]
    file = saved(tmp_path, "".join(lines * 2))
    shown = [shown_statement_at(file, line) for line in range(1, 5)]
    assert shown == ['post(x.item(), token="***")', 'post(x.item(), token="***2")'] * 2


def test_a_line_with_no_source_or_a_broken_one_has_none(tmp_path):
    assert excerpt_at(saved(tmp_path, "x = 1\n"), 5) is None
    assert excerpt_at(saved(tmp_path, "x.item()\nkey = 'never closed\n"), 1) is None
