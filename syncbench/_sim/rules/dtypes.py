"""Types that the CPU's kernels take and CUDA's do not."""

import torch

from syncbench._sim.rules.forms import Lacks, Rule

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)

RULES: tuple[Rule, ...] = (
    Lacks(
        "mm addmm addmm_ bmm baddbmm baddbmm_ addbmm addbmm_ mv addmv addmv_ dot vdot convolution",
        _INTEGERS,
        why="cuBLAS and cuDNN multiply in floating point.",
    ),
    Lacks(
        "avg_pool2d avg_pool3d max_pool2d_with_indices max_pool3d_with_indices"
        " upsample_bilinear2d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa",
        _INTEGERS,
        why="Only the CPU pools and interpolates integer images.",
    ),
    Lacks("_cdist_forward histc", (torch.float16, torch.bfloat16), why="Their kernels need fp32 or more."),
)
