"""Public traces from real GPUs, against figures that a separate script computed."""

import csv
import functools
from pathlib import Path

import pytest

from syncbench._traces.reader import read_run
from tests.support import public_trace

EXPECTED = Path(__file__).with_name("expected.tsv")
ROWS = list(csv.DictReader(EXPECTED.read_text().splitlines(), delimiter="\t"))


@functools.cache
def run_of(name):
    return read_run(public_trace(name))


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["file"])
def test_figures(row):
    run = run_of(row["file"])

    def close_to(column):
        figure = float(row[column] or 0)
        return pytest.approx(figure, rel=0.001, abs=2) if figure else None

    assert run.syncs == int(row["sync_points"])
    assert (run.blocked_us or None) == close_to("blocked_us")
    assert run.times.closing_sync_us == close_to("closing_sync_us")
    assert run.times.gpu_busy_us == close_to("gpu_busy_us")


def test_the_nsight_export():
    run = run_of("nsys_h100_2gpu.sqlite.gz")
    assert [rank.syncs for rank in run.ranks] == [4, 4]
    assert run.blocked_us == pytest.approx(857_036, abs=2)


@pytest.mark.parametrize("name", ["h100_qwen_with_stack.json.gz", "mi300x_qwen_with_stack.json.gz"])
def test_cuda_and_rocm_agree_on_the_sites_of_one_model(name):
    assert {(site.kind, site.op, site.function) for site in run_of(name).sites} == {
        ("read", "aten::is_nonzero", "_ignore_causal_mask_sdpa"),
        ("explicit", None, "run_torch_profiler"),
    }


def test_syncs_that_hide_in_indexing():
    sites = run_of("v100_dlrm_8rank_rank1.json.gz").sites
    assert {(site.op, site.in_backward, site.count) for site in sites if "index" in site.op} == {
        ("aten::index", False, 2),
        ("aten::_index_put_impl_", True, 2),
    }
