from syncbench._record.result import Case
from syncbench._render.markdown import COMMENT_LIMIT, markdown
from tests.render import media, records
from tests.render.records import pair, result, run, site


def many_sites(count, name="x", **fields):
    return [
        site(3, f"{name}{index} = values[{index}].item()  # é", line=index, **fields)
        for index in range(count)
    ]


def test_a_comparison_goes_from_its_verdict_to_the_command_that_confirms_it():
    text = markdown(records.comparison())
    assert text.startswith("**Syncs per update fall from 2 to 0**")
    parts = ["Before and after", "Sites: 1 removed", "Syncs that remain", "Checks", "Environment", "```sh"]
    assert sorted(parts, key=text.index) == parts
    assert "![" not in text


def test_a_long_table_folds_and_loses_nothing():
    page = media.markdown_page(pair(many_sites(40), []))
    assert ["30 more sites in train.py", "", "90", "0"] in page.rows
    assert "details" in page.tags
    assert "x39 = " in page.text
    assert "cut to fit" not in page.text


def test_what_does_not_fit_a_comment_is_counted_and_stays_in_the_totals():
    text = markdown(
        pair(many_sites(4998), many_sites(2, "y", kind="shape"), notes=[f"note {n}" for n in range(3000)])
    )
    assert 0.7 * COMMENT_LIMIT < len(text.encode()) <= COMMENT_LIMIT
    page = media.from_markdown(text)
    start = max(index for index, row in enumerate(page.rows) if row[1] == "change")
    end = next(index for index in range(start, len(page.rows)) if page.rows[index][0] == "total")
    *shown, cut = page.rows[start + 1 : end]
    assert cut[0] == f"{5000 - len(shown):,} more, cut to fit"
    assert [sum(int(row[side].replace(",", "")) for row in (*shown, cut)) for side in (2, 3)] == [14_994, 6]
    assert page.rows[end][2:] == ["14,994", "6"]
    assert "more did not fit here" in page.text


def test_whole_sections_are_cut_last_and_counted():
    runs = [run(*many_sites(5), name=f"case {index}") for index in range(200)]
    text = markdown(
        result(*runs, cases=[Case(name=one.name) for one in runs], confirm_command="syncbench run")
    )
    assert len(text.encode()) <= COMMENT_LIMIT
    assert f"{200 - text.count('## case')} more sections did not fit" in text
    assert "syncbench run" in text


def test_enormous_strings_fit_too():
    huge = "<a" * 100_000
    sites = [site(statement=huge + str(n), file=huge, function=huge, op=huge) for n in range(8)]
    assert len(markdown(pair(sites, sites[:4], notes=[huge], command=[huge])).encode()) <= COMMENT_LIMIT
