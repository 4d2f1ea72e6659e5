"""Running a 16-bit program in fp32."""

import io

import pytest
import torch
from torch import nn

import syncbench
from syncbench._capture.tensors.widening import Widening


def train(dtype=torch.float32, autocast=None):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)).to("cuda", dtype)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    scaler = torch.amp.GradScaler(enabled=autocast is torch.float16)
    for _ in range(2):
        with torch.autocast("cuda", autocast, enabled=autocast is not None):
            y = model(torch.randn(1, 4, 8).to("cuda", dtype)) + torch.ones(8, dtype=dtype, device="cuda")
            loss = nn.functional.scaled_dot_product_attention(y, y, y).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return model[0].weight.detach().cpu()


@pytest.mark.parametrize(
    "narrow", [{"dtype": torch.bfloat16}, {"autocast": torch.bfloat16}, {"autocast": torch.float16}], ids=str
)
def test_it_computes_what_the_fp32_program_does(narrow):
    with syncbench.backend("sim"):
        expected = train()
        with Widening():
            wide = train(**narrow)
        assert not train(**narrow).float().equal(expected)
    torch.testing.assert_close(wide, expected)


def test_a_16_bit_checkpoint_keeps_its_values():
    file, saved = io.BytesIO(), torch.arange(6, dtype=torch.bfloat16)
    torch.save(saved, file)
    with Widening():
        loaded = torch.load(io.BytesIO(file.getvalue())) * 1
        viewed = saved.view(torch.uint8).view(torch.bfloat16) * 1
    assert loaded.dtype == viewed.dtype == torch.float32
    assert loaded.tolist() == viewed.tolist() == saved.tolist()
