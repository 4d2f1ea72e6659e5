"""Traces as users have them: in any encoding, slightly broken, in folders, or large."""

import gzip
import json
import random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from syncbench._errors import UsageError
from syncbench._record import store
from syncbench._record.result import FORMAT, Result
from syncbench._traces.reader import read_activities, read_run, read_runs
from tests.traces.built import annotation, call, event, item, launch, op, read, training_loop, work, write

EVENTS = training_loop()
TEXT = json.dumps({"traceEvents": EVENTS, "distributedInfo": {"rank": 0}}, ensure_ascii=False, indent=1)
FORMS = {
    "gzip": gzip.compress(TEXT.encode()),
    "BOM and CRLF": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "gzipped UTF-16 without a BOM": gzip.compress(TEXT.encode("utf-16-be")),
    "sorted keys": json.dumps(json.loads(TEXT), sort_keys=True, separators=(",", ":")).encode(),
    "bare array": json.dumps(EVENTS).encode(),
    "string times": json.dumps([{**e, "ts": str(e["ts"]), "dur": f"{e['dur']}.0"} for e in EVENTS]).encode(),
    "flows and instants": json.dumps([{"ph": "f", "id": [1]}, {"ph": "i", "args": []}, *EVENTS]).encode(),
    "infinite bandwidth": TEXT.replace('"bytes"', '"GB/s": inf, "x": -nan, "y": , "bytes"').encode(),
    "a Windows path": ('{"traceName": "C:\\logs\\Users\\",' + TEXT[1:]).encode(),
    "invalid UTF-8": TEXT.encode().replace(b"gemm", b"ge\xff\xfemm"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_trace_gives_the_same_run(tmp_path, form):
    path = tmp_path / "mon réseau.TXT"
    path.write_bytes(FORMS[form])
    run = read_run(path, name="trace")
    assert run == read(tmp_path, *EVENTS)
    assert (run.syncs, run.blocked_us, run.sites[0].file) == (3, 81, "trâin.py")


def test_unescaped_backslashes_and_invalid_utf8_in_names(tmp_path):
    path = tmp_path / "t.json"
    path.write_bytes(TEXT.encode().replace("trâin".encode(), b"C:\\Users\\bo\\new\\tr\xe2in"))
    assert read_run(path).sites[0].file == "new/tr\N{REPLACEMENT CHARACTER}in.py"


def test_events_that_make_no_sense_are_left_out_and_counted(tmp_path):
    senseless = [None, {**EVENTS[0], "ts": "soon"}, {**EVENTS[0], "dur": 1e300}, {**EVENTS[0], "ts": None}]
    run = read(tmp_path, *senseless, *item(10), {**call("cudaEventSynchronize", 90, -1), "args": "x"})
    assert (run.syncs, run.blocked_us) == (2, 23)
    assert run.notes[0].endswith("left out: 4.")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT[:-400], "truncated"),
        (TEXT[:-2], "truncated"),
        (TEXT + TEXT, "expected the end"),
        (TEXT.replace('"ph": "X"', '"ph" "X"', 1), "not valid JSON"),
        ('{"traceEvents": []}', "no events from torch.profiler"),
        ('{"traceEvents": 3}', "not an array"),
        (json.dumps([event("v8", "GC", 0, 1)]), "no events from torch.profiler"),
        ('{"format": 1, "runs": []}', "it is a result, not a torch.profiler trace"),
        ('{"traceEvents": [{"ph": "X", "a": ' + "[" * 5000 + "]" * 5000 + "}]}", "nested too deeply"),
    ],
    ids=range(9),
)
def test_a_bad_trace_is_refused_by_name(tmp_path, content, cause):
    (tmp_path / "bad.json").write_text(content, encoding="utf-8")
    with pytest.raises(UsageError, match=rf"bad\.json: .*{cause}"):
        read_run(tmp_path / "bad.json")


def test_of_the_metadata_only_the_rank_and_the_gpu_reach_the_result(tmp_path):
    run = read(
        tmp_path,
        annotation("fetch https://bo:hunter2@host/x to /home/bo/data", 0, 99),
        *item(10),
        metadata={"token": "hunter2"},
        traceName="/home/bo/t.json",
        distributedInfo={"rank": 3, "url": "hunter2"},
        deviceProperties=[{"id": 1, "name": "Other"}, {"id": 0, "name": "A100", "serial": "hunter2"}],
    )
    assert (run.ranks[0].rank, run.environment.gpu) == (3, "A100")
    saved = msgspec.json.encode(run).decode()
    assert not any(secret in saved for secret in ("hunter2", "/home", str(tmp_path)))


def test_a_folder_is_one_runs_ranks(tmp_path):
    write(tmp_path / "a.json", training_loop(3), distributedInfo={"rank": 5})
    write(tmp_path / "b.json", [*training_loop(3), *item(160)], distributedInfo={"rank": 2})
    (tmp_path / "train.log").write_text("[INFO] started")
    (tmp_path / "config.json").write_text('{"lr": 1}')
    run = read_run(tmp_path)
    assert [(rank.rank, rank.syncs, rank.times.gpu_busy_us) for rank in run.ranks] == [(2, 4, 94), (5, 3, 93)]
    assert (run.steps, run.sites[0].ranks, run.sites[0].by_step) == (3, {2: 3, 5: 3}, {1: 2, 2: 2, 3: 2})
    assert any(note.endswith("left out: 2.") for note in run.notes)


@pytest.mark.parametrize(
    ("names", "ranks"), [(("rank10", "rank-4"), {10: 1, 4: 2}), (("w10", "w9"), {1: 1, 0: 2})]
)
def test_ranks_that_a_trace_does_not_state_come_from_the_names(tmp_path, names, ranks):
    for steps, name in enumerate(names, 1):
        write(tmp_path / name, training_loop(steps))
    assert {rank.rank: rank.steps for rank in read_run(tmp_path).ranks} == ranks


def test_a_folder_must_hold_each_rank_once_and_whole(tmp_path):
    with pytest.raises(UsageError, match="the folder holds no"):
        read_run(tmp_path)
    for name in ("a.json", "b.json"):
        write(tmp_path / name, EVENTS, distributedInfo={"rank": 0})
    with pytest.raises(UsageError, match=r"a\.json and b\.json are both rank 0"):
        read_run(tmp_path)
    (tmp_path / "b.json").write_text("")
    with pytest.raises(UsageError, match=r"b\.json: it is empty"):
        read_run(tmp_path)


def test_several_files_are_runs_with_names_of_their_own(tmp_path):
    paths = [write(tmp_path / name, EVENTS) for name in ("a.pt.trace.json", "b.json", "b.JSON.gz")]
    assert [run.name for run in read_runs(paths)] == ["a", "b (2)", "b (3)"]


def test_the_model_gets_the_first_steps_of_a_long_trace_and_the_totals_are_whole(tmp_path):
    path = write(tmp_path / "long.json", training_loop(400))
    [activity] = read_activities(path)
    assert (activity.is_whole, len(activity.steps), len(activity.syncs), len(activity.work)) == (
        False,
        10,
        10,
        20,
    )
    run = read_run(path)
    assert (run.steps, run.blocked_us, len(run.sites[0].by_step)) == (400, 400 * 27, 100)
    assert run.sites[0].saving
    assert run.timeline.waits[0].label == "trâin.py:7"


def test_the_model_learns_what_a_wait_was_for(tmp_path):
    awaited = {"stream": 9, "wait_on_stream": 7, "wait_on_cuda_event_record_corr_id": 2}
    events = [
        call("cudaStreamWaitEvent", 9, 1, 3),
        work("Stream Wait Event", 9, 1, 3, category="cuda_sync", **awaited),
    ]
    [activity] = read_activities(write(tmp_path / "t.json", [*launch(1, 5), *events]))
    wait = activity.calls[-1]
    assert (wait.role, wait.stream, wait.event_stream, wait.event_record) == (
        "stream_wait",
        (0, 9),
        (0, 7),
        2,
    )


@pytest.mark.parametrize("seed", range(10))
def test_neither_the_order_of_events_nor_the_clock_changes_the_run(tmp_path, seed):
    chance = random.Random(seed)
    waits = [chance.randrange(1, 60) for _ in range(chance.randrange(1, 20))]
    events = [e for n, wait in enumerate(waits, 1) for e in (*launch(100 * n, 99), *item(100 * n + 9, wait))]
    run = read(tmp_path, *events)
    assert run.blocked_us == sum(waits) + 3 * len(waits)
    offset = chance.randrange(2 * 10**15)
    assert read(tmp_path, *({**e, "ts": e["ts"] + offset} for e in chance.sample(events, len(events)))) == run


_VALUES = st.none() | st.integers() | st.floats() | st.text(max_size=5) | st.lists(st.integers(), max_size=1)
_FIELDS = ["ph", "cat", "name", "pid", "tid", "ts", "dur", "args", "correlation", "stream", "device", "bytes"]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, len(EVENTS) - 1), st.sampled_from(_FIELDS), _VALUES), max_size=8))
def test_any_values_in_a_trace_give_a_result_that_loads_again(tmp_path_factory, changes):
    events = json.loads(json.dumps(EVENTS))
    for place, field, value in changes:
        arguments = events[place].get("args")
        (arguments if isinstance(arguments, dict) and field in arguments else events[place])[field] = value
    folder = tmp_path_factory.getbasetemp()
    result = Result(format=FORMAT, runs=[read(folder, *events)])
    store.save(result, folder / "result.json")
    assert store.load(folder / "result.json") == result


@pytest.mark.parametrize(("category", "name"), [("xpu_runtime", "XPU"), ("mtia_ccp_events", "MTIA")])
def test_another_accelerators_trace_is_refused_by_name(tmp_path, category, name):
    with pytest.raises(UsageError, match=f"trace.json: it is a trace of .*{name}"):
        read(tmp_path, op("aten::item", 0, 50), event(category, "zeEventHostSynchronize", 10, 30))
