import pytest
import torch
from hypothesis import given

from syncbench._capture import backends
from tests.fix.bench import assert_left, assert_same, cuda, fixed, fixed_if, seeded, tensors

LOADER = """
    def f(data, device):
        loader = torch.utils.data.DataLoader(
            [{"x": row, "y": row} for row in data],
            batch_size=2,  # small
        )
        seen = []
        for step, batch in enumerate(loader):
            batch = {name: value.to(device) for name, value in batch.items()}
            seen.append(batch["x"] * batch["y"])
        return seen
"""


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_batches_are_the_same_and_data_that_may_be_on_a_device_are_not_pinned():
    result = fixed(LOADER, lambda: (torch.randn(4, 2), "cuda"))
    assert "pin_memory" not in result.code
    assert 'value.to(device, non_blocking=str(device).startswith("cuda"))' in result.code

    @seeded
    @given(tensors((3, 2)))
    def check(data):
        with backends.running("sim"):
            assert_same(result, data, "cuda")

    check()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("host.cuda()", "host.cuda(non_blocking=not host.is_pinned())"),
        ("(host + 1).cuda()", "(host + 1).cuda(non_blocking=True)"),
        ("host.detach().to(x.device)", "_to_device(host.detach(), x.device)"),
        ("host.type_as(x)", "host.to(x, non_blocking=x.is_cuda and not host.is_pinned())"),
        ("x.copy_(host)", "x.copy_(host, non_blocking=x.is_cuda and not host.is_pinned())"),
        ("host.clone().pin_memory().to('cuda')", "host.clone().pin_memory().to('cuda', non_blocking=True)"),
        ("torch.rand(2**19).cuda()", "torch.rand(2**19).pin_memory().cuda(non_blocking=True)"),
    ],
)
def test_other_spellings(before, after):
    assert after in fixed(f"def f(host, x):\n    return {before}\n", lambda: (torch.ones(2), cuda(2))).code


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_a_loader_of_host_data_pins_and_no_other_does():
    code = """
        def f():
            data = torch.ones(2, 2)
            unused = torch.utils.data.DataLoader(data)
            for batch in torch.utils.data.DataLoader(data, 2):
                batch.cuda()
    """
    result = fixed(code, list)
    assert "DataLoader(data, 2, pin_memory=True)" in result.code
    assert "DataLoader(data)\n" in result.code


class Source:
    """Stands for a tensor, since the simulator has no MPS."""

    def __init__(self, is_pinned):
        self.is_pinned = lambda: is_pinned

    def to(self, device, non_blocking=False):
        return non_blocking


def test_for_other_callers_it_blocks_unless_pageable_memory_goes_to_cuda():
    result = fixed("def f(x, device):\n    return x.to(device)\n", lambda: (torch.ones(2), "cuda"))
    for device in ("cuda:1", torch.device("cuda"), "mps", torch.device("mps"), "cpu", None):
        for is_pinned in (False, True):
            assert result.after(Source(is_pinned), device) == ("cuda" in str(device) and not is_pinned)


@pytest.mark.parametrize(
    ("options", "use"),
    [
        ("", "batch.zero_()"),
        ("", "kept = batch; kept[0] = 0"),
        ("", "str(batch)"),
        (", collate_fn=torch.stack", "pass"),
        (", batch_size=None", "pass"),
    ],
)
def test_a_loader_does_not_pin_batches_that_may_be_written_or_reused(options, use):
    code = f"""
        def f():
            for batch in torch.utils.data.DataLoader(torch.ones(2, 2){options}):
                batch.cuda()
                {use}
    """
    result = fixed(code, list)
    assert "pin_memory" not in result.code
    assert "not batch.is_pinned()" in result.code


def test_an_upload_beside_another_stream_is_unsafe():
    code = "def f(x):\n    with torch.cuda.stream(torch.cuda.Stream()):\n        return x.cuda()\n"
    fixed_if("no other stream", code, lambda: [torch.ones(2)])


def test_a_pinned_constant_need_not_block():
    fixed("def f():\n    table = torch.ones(2).pin_memory()\n    return table.cuda() + table.cuda()\n", list)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (
            "staging = host.pin_memory()\n    staging.cuda()\n    if not x.numel(): staging.zero_()",
            "written again",
        ),
        ("staging = host.clone().pin_memory()\n    staging.cuda()\n    str(staging)", "`--unsafe`"),
        ("host.pin_memory().cuda()", "`--unsafe`"),
        ("host.cuda(non_blocking=False)", "itself chooses"),
        ("host.repeat(2**18).to(x.device)", "stall"),
    ],
)
def test_what_could_race_or_stall_is_left(body, reason):
    assert_left(f"def f(host, x):\n    {body}\n", lambda: (torch.ones(2), cuda(2)), reason)
