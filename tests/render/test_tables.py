import io

import pandas
import pytest

import syncbench
from syncbench._errors import UsageError
from syncbench._record import store
from syncbench._render.tables import CSV_HEADERS, csv_files
from tests.render import records


def tables_of(result, folder):
    store.save(result, folder / "result.json")
    return syncbench.tables(str(folder))


def test_sites_carry_their_figures_and_origin(tmp_path):
    sites = tables_of(records.program(), tmp_path).sites
    assert (
        sites["count"].sum() == sites[["setup", "first", "steady", "periodic", "teardown"]].sum().sum() == 70
    )
    assert sites.loc[0, ["line", "per_step", "caller", "counts_are"]].tolist() == [
        1843,
        2,
        "train.py:40",
        "predicted",
    ]
    assert sites["blocked_us"].isna().all()


def test_timings_have_a_row_for_each_variant(tmp_path):
    timings = tables_of(records.case(), tmp_path).timings.set_index("variant")
    assert timings["call_us"].to_dict() == {"before": 20_200, "reverted": 290, "after": 300}
    assert timings.loc["after", ["call_ratio", "call_verdict"]].tolist() == [0.015, "faster"]
    assert set(timings["times_are"]) == {"modelled for A100"}


def test_a_result_with_no_sites_still_has_the_columns(tmp_path):
    sites = tables_of(records.result(records.run()), tmp_path).sites
    assert sites.empty
    assert sites["count"].sum() == 0


@pytest.mark.parametrize("form", records.FORMS)
def test_the_csv_files_hold_the_same_tables(tmp_path, form):
    tables = tables_of(records.FORMS[form](), tmp_path)
    for name, content in csv_files(store.load(tmp_path / "result.json")).items():
        frame = getattr(tables, name.removesuffix(".csv"))
        pandas.testing.assert_frame_equal(
            pandas.read_csv(io.StringIO(content), dtype=dict(frame.dtypes)), frame
        )
        assert content.startswith(CSV_HEADERS[name])


def test_a_folder_with_no_result_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"result\.json"):
        syncbench.tables(tmp_path)
