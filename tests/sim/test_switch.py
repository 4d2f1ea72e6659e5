"""The simulator reaches every thread, and leaves torch as it found it."""

import contextlib
import gc
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import pytest
import torch

import syncbench
from syncbench._capture import backends
from syncbench._errors import UsageError
from tests.sim.observe import kinds
from tests.support import python


def thread_state():
    keys = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()
    return repr(keys), torch._C._len_torch_function_stack(), sys.getprofile()


def torch_state():
    """Every attribute of torch's modules and of the classes in them, by identity."""
    modules = [module for name, module in sys.modules.items() if name.partition(".")[0] == "torch"]
    modules = [module for module in modules if issubclass(type(module), ModuleType)]
    classes = {
        value for module in modules for value in vars(module).values() if issubclass(type(value), type)
    }
    classes.remove(torch.utils.hooks.RemovableHandle)  # it counts the hooks ever registered
    classes.remove(torch._dynamo.utils.CleanupManager)  # its count falls whenever garbage is collected
    return {(owner, name, id(value)) for owner in (*modules, *classes) for name, value in vars(owner).items()}


def process_state():
    return thread_state(), threading.getprofile(), list(sys.meta_path), dict(os.environ)


def stay(fails=False):
    with contextlib.suppress(ZeroDivisionError), syncbench.backend("sim"), syncbench.watch():
        x = torch.randn(2, 2, device="cuda", requires_grad=True)
        with torch.autocast("cuda"):
            (x @ x).prod().backward()
        x.to("cpu", non_blocking=True)
        if fails:
            raise ZeroDivisionError


@pytest.mark.parametrize("fails", [False, True])
def test_torch_is_left_as_it_was(fails):
    stay()  # torch imports some modules on first use
    attributes, process = torch_state(), process_state()
    stay(fails)
    changed = torch_state() ^ attributes
    assert not changed
    assert process_state() == process
    assert torch.UntypedStorage(4).device.type == "cpu"


def test_code_is_traced_though_the_program_compiled_some_before():
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    with backends.running("sim") as backend, torch.device("cuda"):
        assert torch.compile(lambda: torch.ones(1), backend="eager")().is_cuda
    torch.compiler.reset()
    assert not backend.session.notes


@pytest.mark.parametrize("stays", [200, pytest.param(1000, marks=pytest.mark.extended)])
def test_many_stays_leave_no_memory_behind(stays):
    def blocks():
        gc.collect()
        sys._clear_type_cache()  # it keeps up to 4,096 attribute names alive
        return sys.getallocatedblocks()

    for _ in range(20):
        stay()
    before = blocks()
    for index in range(stays):
        stay(fails=index % 2)
    assert blocks() - before < stays / 2  # so not even one object for each


def test_a_tensor_that_outlives_the_backend_is_on_the_device_again_in_the_next():
    with syncbench.backend("sim"):
        x, stream = torch.ones(2, device="cuda"), torch.cuda.Stream()
    assert x.numpy().tolist() == [1, 1]
    with syncbench.backend("sim"):
        assert kinds(lambda: (x.sum().item(), stream.synchronize())) == ["read", "explicit"]


def test_a_seed_set_before_the_backend_holds_on_the_device():
    def draw(seed):
        torch.manual_seed(seed)
        with syncbench.backend("sim"):
            return torch.rand(4, device="cuda").tolist()

    assert draw(1) == draw(1) != draw(2)


@pytest.mark.parametrize("starts_first", [True, False], ids=["existing thread", "new thread"])
def test_other_threads_follow(starts_first):
    with ThreadPoolExecutor(1) as pool:
        if starts_first:
            pool.submit(int).result()
        for _ in range(2):
            with syncbench.backend("sim"):
                x = torch.ones(2, device="cuda")
                assert kinds(lambda x=x: pool.submit(lambda: (x + 1).sum().item()).result()) == ["read"]
            assert pool.submit(thread_state).result()[:2] == thread_state()[:2]
        assert pool.submit(sys.getprofile).result() is None


def test_a_thread_that_is_busy_throughout_is_not_disturbed():
    stop = threading.Event()

    def work():
        x = torch.ones(4, requires_grad=True)
        while not stop.is_set():
            torch.nn.functional.relu(x * 2).sum().backward()
        return thread_state()[:2]

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(work)
        try:
            for _ in range(30):
                stay()
        finally:
            stop.set()
        assert worker.result() == thread_state()[:2]


def test_a_default_device_may_begin_and_end_on_either_side():
    with torch.device("meta"), syncbench.backend("sim"):
        assert (torch.ones(1).is_meta, torch.ones(1, device="cuda").is_cuda) == (True, True)
    with syncbench.backend("sim"):
        torch.set_default_device("meta")
    torch.set_default_device(None)
    assert torch._C._len_torch_function_stack() == 0


def test_an_old_torch_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.10.0+cpu")
    with pytest.raises(UsageError, match=r"needs torch 2\.11 or newer, and this is 2\.10\.0"):
        stay()


@pytest.mark.filterwarnings("ignore:syncbench")
def test_an_unchecked_release_is_noted(monkeypatch):
    stay()
    monkeypatch.setattr(torch, "__version__", "2.99.0a0+git1")
    with backends.running("sim") as backend:
        (note,) = backend.session.notes
    assert "not on 2.99.0a0" in note


def test_an_unchecked_release_that_miscounts_is_refused(monkeypatch):
    from syncbench._sim import trial

    stay()
    trial.run.cache_clear()
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    monkeypatch.setitem(trial.STATEMENTS, "a mask", (lambda x: len(x), 1))
    with pytest.raises(
        UsageError, match=r"2\.99\.0 \(a mask made 0 syncs for 1\).*`pip install torch==2\.\d+\.\d+`"
    ):
        stay()
    assert torch._C._len_torch_function_stack() == 0


def test_the_next_free_dispatch_key_is_taken():
    program = """if True:
        import torch, syncbench
        libraries = []
        for key in ("Fake", "CustomRNGKeyId"):
            if not torch._C._dispatch_has_backend_fallback(torch._C._parse_dispatch_key(key)):
                libraries.append(torch.library.Library("_", "IMPL"))
                libraries[-1].fallback(torch.library.fallthrough_kernel, key)
        from syncbench._sim.private import dispatcher
        from syncbench._sim import trial
        trial.run()
        print(dispatcher.KERNELS.name)
    """
    finished = python("-c", program)
    assert finished.stdout == "Metal\n", finished.stderr


@pytest.mark.libraries
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_library_does_not_keep_its_belief_in_the_gpu():
    from transformers.utils import is_torch_cuda_available

    assert not is_torch_cuda_available()
    with syncbench.backend("sim"):
        assert is_torch_cuda_available()
    assert not is_torch_cuda_available()
