import copy
import json

import pytest

from syncbench._errors import UsageError
from syncbench._events import Location
from syncbench._record import store
from syncbench._record.result import Saving

SITE = {"kind": "read", "op": None, "file": "é.py", "line": 1, "function": "f", "count": 20}
RUN = {"name": "n", "variant": "before", "source": "sim", "steps": 10, "sites": [SITE], "checks": []}
MINIMAL = {"format": 1, "runs": [RUN]}


def load(folder, document, encoding="utf-8"):
    text = document if isinstance(document, str) else json.dumps(document, ensure_ascii=False)
    (folder / "result.json").write_text(text, encoding=encoding)
    return store.load(folder / "result.json")


def with_site(**fields):
    document = copy.deepcopy(MINIMAL)
    document["runs"][0]["sites"][0].update(fields)
    return document


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_minimal_result_loads_with_its_count_per_step(tmp_path, encoding):
    [site] = load(tmp_path, {**MINIMAL, "added later": 1}, encoding).runs[0].sites
    assert (site.file, site.per_step, site.blocked_us) == ("é.py", 2, None)


@pytest.mark.parametrize("fields", [{"count": 25}, {"phases": {"setup": 20}}])
def test_no_count_per_step_is_made_up(tmp_path, fields):
    assert load(tmp_path, with_site(**fields)).runs[0].syncs_per_step == 0


def test_the_order_of_keys_does_not_reach_the_result(tmp_path):
    counts = {"10": 1, "9": 19}
    document = with_site(phases={"teardown": 1, "setup": 19}, ranks=counts, by_step=counts)
    [site] = load(tmp_path, document).runs[0].sites
    assert [*site.phases, *site.ranks, *site.by_step] == ["setup", "teardown", 9, 10, 9, 10]


def test_a_saved_result_is_compact_and_loads_unchanged(tmp_path):
    result = load(tmp_path, MINIMAL)
    site = result.runs[0].sites[0]
    site.stack, site.saving = [Location("a.py", 3, "g")] * 9, Saving(per_step_us=-0.5)
    store.save(result, tmp_path / "saved.json")
    text = (tmp_path / "saved.json").read_text(encoding="utf-8")
    assert '  {"file": "a.py", "line": 3, "function": "g"},\n' in text
    assert "blocked_us" not in text
    assert store.load(tmp_path / "saved.json") == result


def test_a_file_name_that_is_no_text_can_be_saved(tmp_path):
    result = load(tmp_path, MINIMAL)
    result.runs[0].name = "a\udcffb"
    store.save(result, tmp_path / "saved.json")
    assert store.load(tmp_path / "saved.json").runs[0].name == "a?b"


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"runs": "of another shape", "format": 2}, "its format, 2, is newer .* upgrade syncbench"),
        ({**MINIMAL, "format": 0}, "format number"),
        ({"format": 1}, "missing required field `runs`"),
        ({"format": 1, "runs": []}, "holds no runs"),
        ({"traceEvents": []}, "it is a torch.profiler trace, not a result"),
        (with_site(count=-1), r"sites\[0\].count` is negative"),
        (with_site(count=10**30), "out of range"),
        (with_site(blocked_us=-1.0), "blocked_us` is negative"),
        (with_site(blocked_us=float("nan")), "not valid JSON"),
        (json.dumps(with_site(blocked_us=1.5)).replace("1.5", "1e999"), "out of range"),
        (with_site(phases={"steady": -2}), "is negative"),
        (with_site(kind="x\n" * 999), "not a valid result: Invalid enum value"),
        (
            {**MINIMAL, "cases": [{"name": "n", "tables": [{"title": "", "columns": [], "rows": [[1]]}]}]},
            "do not fit together",
        ),
    ],
    ids=range(13),
)
def test_nonsense_is_refused_in_one_short_line(tmp_path, document, cause):
    with pytest.raises(UsageError, match=rf"result\.json: [^\n]{{0,99}}{cause}[^\n]{{0,200}}\Z"):
        load(tmp_path, document)
