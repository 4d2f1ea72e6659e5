import pytest
import torch
from hypothesis import given

from syncbench._capture import backends
from tests.fix.bench import assert_left, assert_same, cuda, fixed, seeded, tensors

LOADER = """
    def f(data, device):
        loader = torch.utils.data.DataLoader(
            [{"x": row, "y": row} for row in data],
            batch_size=2,  # small
        )
        unused = torch.utils.data.DataLoader(data)
        seen = []
        for step, batch in enumerate(loader):
            batch = {name: value.to(device) for name, value in batch.items()}
            seen.append(batch["x"] * batch["y"])
        return seen
"""


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_batches_are_the_same_and_only_their_loader_pins():
    result = fixed(LOADER, lambda: (torch.randn(4, 2), "cuda"))
    assert "        batch_size=2,  # small\n        pin_memory=True,\n    )\n" in result.code
    assert "DataLoader(data)\n" in result.code
    assert "value.to(device, non_blocking=True)" in result.code

    @seeded
    @given(tensors((3, 2)))
    def check(data):
        with backends.running("sim"):
            assert_same(result, data, "cuda")

    check()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("host.cuda()", "host.cuda(non_blocking=True)"),
        ("host.type_as(x)", "host.to(x, non_blocking=True)"),
        ("x.copy_(host)", "x.copy_(host, non_blocking=True)"),
        ("host.pin_memory().to('cuda')", "host.pin_memory().to('cuda', non_blocking=True)"),
        ("host.repeat(2**18).cuda()", "host.repeat(2**18).pin_memory().cuda(non_blocking=True)"),
    ],
)
def test_other_spellings(before, after):
    assert after in fixed(f"def f(host, x):\n    return {before}\n", lambda: (torch.ones(2), cuda(2))).code


def test_a_helper_that_could_also_download_blocks_when_it_does():
    result = fixed("def f(x, device):\n    return x.to(device)\n", lambda: (torch.ones(2), "cuda"))
    assert "x.to(device, non_blocking=x.is_cpu)" in result.code


def test_a_pinned_constant_need_not_block():
    fixed("def f():\n    table = torch.ones(2).pin_memory()\n    return table.cuda() + table.cuda()\n", list)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (
            "staging = host.pin_memory()\n    staging.cuda()\n    if not x.numel(): staging.zero_()",
            "written again",
        ),
        ("staging = host.pin_memory()\n    staging.cuda()\n    str(staging)", "written again"),
        ("host.cuda(non_blocking=False)", "itself chooses"),
        ("host.repeat(2**18).to(x.device)", "stall"),
    ],
)
def test_what_could_race_or_stall_is_left(body, reason):
    assert_left(f"def f(host, x):\n    {body}\n", lambda: (torch.ones(2), cuda(2)), reason)
