import inspect
import threading

import pytest
import torch

import syncbench


@pytest.fixture
def x():
    with syncbench.backend("sim"):
        yield torch.ones(1, device="cuda")


def test_a_sync_names_its_line(x):
    with syncbench.watch() as recording:
        line = inspect.currentframe().f_lineno + 1
        [f"{value}" for value in x]
    (sync,) = recording.syncs
    assert (sync.kind, sync.line, sync.function) == ("read", line, "test_a_sync_names_its_line")
    assert (sync.file, sync.caller.line) == ("tests/capture/test_api.py", line)


def test_a_library_line_is_the_site_and_ours_the_caller(x):
    with syncbench.watch() as recording:
        torch.nn.Linear(1, 1, bias=False).cuda()
    (sync,) = recording.syncs
    assert (sync.kind, sync.file) == ("upload", "torch/nn/modules/module.py")
    assert sync.caller.function == "test_a_library_line_is_the_site_and_ours_the_caller"


def test_watches_nest_and_see_other_threads(x):
    with syncbench.watch() as outer:
        x.item()
        with syncbench.watch() as inner:
            thread = threading.Thread(target=x.item)
            thread.start()
            thread.join()
    x.item()
    assert (len(outer.syncs), len(inner.syncs)) == (2, 1)


def test_backends_nest_but_do_not_mix(x):
    with syncbench.backend("auto"):
        pass
    assert x.is_cuda
    with pytest.raises(RuntimeError, match="inside the sim backend"), syncbench.backend("cuda"):
        pass


def test_watch_needs_a_backend():
    with pytest.raises(RuntimeError, match="needs a backend"), syncbench.watch():
        pass


def test_an_unknown_backend_is_refused():
    with pytest.raises(RuntimeError, match="choose from auto, cuda, sim"), syncbench.backend("gpu"):
        pass


@pytest.mark.parametrize("ms", [-1, float("nan"), float("inf")])
def test_device_work_needs_a_real_length(ms):
    with pytest.raises(ValueError, match="0 ms or more"):
        syncbench.device_work(ms)


def test_generated_code_is_named_without_its_serial_number_or_the_home_directory(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    with syncbench.backend("sim"), syncbench.watch() as recording:
        for name in ("<eval_with_key>.7 from /srv/model.py:12 in forward", "<made from /home/ada/a.py>"):
            exec(compile("torch.ones(1, device='cuda').item()", name, "exec"))
    assert [sync.file for sync in recording.syncs] == ["<eval_with_key>", "<made from ~/a.py>"]
