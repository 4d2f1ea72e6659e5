"""`no_sync()` and `allow()`."""

import asyncio
import contextlib
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import syncbench


@pytest.fixture
def x():
    with syncbench.backend("sim"):
        yield torch.ones(3, device="cuda")


def is_forbidden(x):
    try:
        x.cpu()
    except RuntimeError:
        return True
    return False


def in_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


@pytest.mark.parametrize(
    "sync",
    [
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
        lambda x: f"{x[0]:.2f}",
        lambda x: [1, 2][x[0].long()],
        lambda x: x[: x[0].long()],
        lambda x: torch.zeros(x[0].long()),
        lambda x: torch.tensor([1.0], device="cuda"),
        lambda x: torch.cuda.synchronize(),
    ],
)
def test_it_raises_at_the_offending_line(x, sync):
    line = sync.__code__.co_firstlineno
    with pytest.raises(RuntimeError, match=rf"test_no_sync\.py:{line}: ") as raised, syncbench.no_sync():
        sync(x)
    assert (__file__, line) in [(frame.filename, frame.lineno) for frame in traceback.extract_tb(raised.tb)]
    assert not is_forbidden(x)


def test_it_sees_backward(x):
    loss = x.requires_grad_().prod()
    with pytest.raises(RuntimeError, match="no_sync"), syncbench.no_sync():
        loss.backward()


def test_the_innermost_block_decides(x):
    with syncbench.watch() as recording, syncbench.no_sync():
        with syncbench.no_sync():
            x.add_(1)
        assert is_forbidden(x)
        with syncbench.allow("outer"):
            with syncbench.allow("inner"):
                assert not is_forbidden(x)
            with syncbench.no_sync():
                assert is_forbidden(x)
            assert not is_forbidden(x)
        assert is_forbidden(x)
    assert [sync.allowed for sync in recording.syncs] == [None, "inner", None, "outer", None]


def test_both_keep_to_their_thread(x):
    with syncbench.no_sync():
        assert not in_another_thread(is_forbidden, x)
    with syncbench.watch() as recording, syncbench.allow("only here"):
        assert in_another_thread(syncbench.no_sync()(is_forbidden), x)
        in_another_thread(is_forbidden, x)
    assert [sync.allowed for sync in recording.syncs] == [None, None]


@syncbench.allow("logging")
def log(x, depth):
    return log(x, depth - 1) if depth else x.tolist()


@syncbench.no_sync()
def train(x):
    """Decorated at import time, when no backend is on."""
    return log(x, 2), is_forbidden(x)


def test_both_are_decorators(x):
    assert train(x) == train(x) == ([1, 1, 1], True)
    assert (train.__name__, is_forbidden(x)) == ("train", False)


def test_a_decorated_generator_is_guarded_while_it_runs_and_only_then(x):
    @syncbench.no_sync()
    def batches():
        yield is_forbidden(x)
        yield is_forbidden(x)

    assert [(inside, is_forbidden(x)) for inside in batches()] == [(True, False)] * 2


def test_a_block_around_a_yield_leaves_the_consumer_alone(x):
    def batches():
        with syncbench.allow("uploaded"):
            yield is_forbidden(x)
            with syncbench.no_sync():
                yield is_forbidden(x)
            yield syncbench.no_sync()(is_forbidden)(x)

    with syncbench.no_sync():
        assert [(inside, is_forbidden(x)) for inside in batches()] == [
            (False, True),
            (True, True),
            (True, True),
        ]
    started = batches()
    next(started), next(started)
    assert not is_forbidden(x)


@contextlib.contextmanager
def logging():
    with syncbench.allow("logging"):
        yield


@contextlib.contextmanager
def delegated():
    yield from logging.__wrapped__()


@pytest.mark.parametrize("manager", [logging, delegated])
def test_a_context_manager_passes_its_block_on_to_its_user_and_no_further(x, manager):
    def batches():
        with manager():
            yield is_forbidden(x)

    with syncbench.no_sync():
        with manager():
            assert not is_forbidden(x)
        with contextlib.ExitStack() as stack:
            stack.enter_context(manager())
            assert not is_forbidden(x)
        assert [(inside, is_forbidden(x)) for inside in batches()] == [(False, True)]


@pytest.fixture
def guarded(x):
    with syncbench.no_sync():
        yield


def test_a_fixtures_block_holds_for_its_test(x, guarded):
    assert is_forbidden(x)


def test_allow_around_an_await_leaves_other_tasks_alone(x):
    async def log():
        with syncbench.allow("logging"):
            await asyncio.sleep(0.01)
            return is_forbidden(x)

    async def train():
        return is_forbidden(x)

    async def both():
        with syncbench.no_sync():
            return await asyncio.gather(log(), train())

    assert asyncio.run(both()) == [False, True]


def test_a_decorated_coroutine_is_guarded(x):
    @syncbench.no_sync()
    async def serve():
        await asyncio.sleep(0)
        return is_forbidden(x)

    assert asyncio.run(serve())


def test_no_sync_needs_a_backend_and_allow_does_not():
    with pytest.raises(RuntimeError, match="needs a backend"), syncbench.no_sync():
        pass
    assert log(torch.ones(1), 0) == [1]


@pytest.mark.parametrize("reason", ["", " ", None, is_forbidden])
def test_allow_needs_a_reason(reason):
    with pytest.raises(ValueError, match="needs a reason"):
        syncbench.allow(reason)
