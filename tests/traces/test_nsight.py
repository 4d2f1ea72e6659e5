import gzip

import pytest

from syncbench._errors import UsageError
from syncbench._traces.reader import read_activities, read_run
from tests.traces.built import export_tables, write_export


def test_an_export_gives_syncs_with_their_operators_and_steps(tmp_path):
    run = read_run(write_export(tmp_path / "t.sqlite", **export_tables()))
    [site] = run.sites
    assert (site.kind, site.op, site.annotation, site.by_step) == ("read", "aten::item", "FSDP::log", {4: 1})
    assert (site.blocked_us, run.times.gpu_busy_us, run.times.wall_us) == (23, 31, 50)


def test_each_process_is_a_rank_with_correlations_of_its_own(tmp_path):
    tables = export_tables(processes=(6, 5))
    tables["CUPTI_ACTIVITY_KIND_MEMCPY"][0]["copyKind"] = 1
    run = read_run(write_export(tmp_path / "t.sqlite", **tables))
    assert {site.kind: site.ranks for site in run.sites} == {"read": {0: 1}, "upload": {1: 1}}


def test_tables_without_rows_may_be_absent(tmp_path):
    tables = {name: rows for name, rows in export_tables().items() if name.endswith(("Ids", "RUNTIME"))}
    run = read_run(write_export(tmp_path / "t.sqlite", **tables))
    assert (run.blocked_us, run.sites[0].op, run.times.gpu_idle_us) == (23, None, None)


def test_a_lone_pageable_download_and_a_last_device_sync_both_count(tmp_path):
    tables = export_tables()
    tables["StringIds"][2]["value"] = "cudaDeviceSynchronize_v3020"
    tables["CUPTI_ACTIVITY_KIND_MEMCPY"][0]["dstKind"] = 0
    run = read_run(write_export(tmp_path / "t.sqlite", **tables))
    assert (run.syncs, run.blocked_us, run.times.closing_sync_us) == (2, 23, None)


def test_a_call_that_is_recorded_twice_counts_once(tmp_path):
    tables = export_tables()
    calls = tables["CUPTI_ACTIVITY_KIND_RUNTIME"]
    calls += [{**row, "start": row["start"] + 100, "end": row["end"] - 100} for row in calls]
    run = read_run(write_export(tmp_path / "t.sqlite", **tables))
    assert (run.syncs, run.blocked_us) == (1, 23)


def test_a_stream_sync_takes_its_device_from_the_streams_work(tmp_path):
    sync = {"globalPid": 5 << 24, "correlationId": 3, "syncType": 3, "deviceId": 1, "streamId": 7}
    path = write_export(tmp_path / "t.sqlite", **export_tables(), CUPTI_ACTIVITY_KIND_SYNCHRONIZATION=[sync])
    assert read_activities(path)[0].calls[-1].stream == (0, 7)


def test_a_gzipped_export_under_any_name_is_the_same_and_nothing_is_written(tmp_path):
    plain = write_export(tmp_path / "é #1?.txt", **export_tables())
    content = plain.read_bytes()
    packed = tmp_path / "packed"
    packed.write_bytes(gzip.compress(content))
    assert read_run(packed, name="t") == read_run(plain, name="t")
    assert (plain.read_bytes(), set(tmp_path.iterdir())) == (content, {plain, packed})


@pytest.mark.parametrize(
    ("tables", "damage", "cause"),
    [
        (export_tables(), lambda content: content[:-5000], "truncated"),
        (export_tables(), lambda content: content[:100] + bytes(len(content) - 100), "damaged"),
        ({"people": [{"name": "Bo"}]}, bytes, "no Nsight Systems export"),
        ({"StringIds": [{"id": 1, "value": "x"}]}, bytes, "no CUDA activity"),
    ],
)
def test_a_bad_export_is_refused_by_name(tmp_path, tables, damage, cause):
    path = write_export(tmp_path / "t.sqlite", **tables)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UsageError, match=rf"t\.sqlite: .*{cause}"):
        read_run(path)
