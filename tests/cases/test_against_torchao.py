"""torchao's own tensor subclasses lose gradients as the case's does."""

from functools import partial

import pytest
import torch

import syncbench
from syncbench.cases import autocast_underflow as case


def torchao_scheme(name):
    torchao = pytest.importorskip("torchao.quantization")
    configurations = {
        "int8 per tensor": torchao.Int8WeightOnlyConfig(granularity=torchao.PerTensor()),
        "int8 per channel": torchao.Int8WeightOnlyConfig(granularity=torchao.PerRow()),
        "4-bit blocks of 16": torchao.IntxWeightOnlyConfig(torch.int4, torchao.PerGroup(16)),
    }
    configurations[
        name
    ].set_inductor_config = False  # or it would change the whole process's matmul precision
    return partial(torchao.quantize_, config=configurations[name])


@pytest.mark.parametrize("name", ["int8 per tensor", "int8 per channel", "4-bit blocks of 16"])
def test_the_same_gradients_are_lost_at_the_same_syncs(name):
    scheme = torchao_scheme(name)
    with syncbench.backend("sim"):
        for variant, syncs in zip(case.VARIANTS, (0, 1, 0), strict=True):
            theirs, ours = (
                case.damage(variant, "cuda", scheme),
                case.damage(variant, "cuda", case.SCHEMES[name]),
            )
            assert theirs == pytest.approx(ours, abs=0.05 if variant is case.before else 0.005), (
                "If torchao now loses less under fp16, upstream has eased the problem: "
                "say so in docs/reference/cases.md."
            )
            update = variant("cuda", scheme)
            assert type(update.frozen[0].weight).__module__.startswith("torchao")
            with syncbench.watch() as recording:
                update()
            assert len(recording.syncs) == syncs
