"""Prints as JSON what torch.cuda says of itself, on the stub or, given an argument, on the simulator."""

import contextlib
import itertools
import json
import os
import sys

import torch
from torch.backends import cuda

import syncbench

FIRST_CALLS = """
    None
    torch.cuda.is_available(), torch.cuda.device_count()
    torch.manual_seed(0)
    torch.device("cuda:0")
    torch.cuda.device(0)
    torch.cuda.empty_cache()
    torch.cuda.memory_allocated()
    torch.cuda.is_current_stream_capturing()
    torch.accelerator.is_available(), torch.accelerator.current_accelerator()
    torch.ones(1) + 1
    torch.ones(1, device="cuda")
    torch.ones(1).cuda()
    torch.cuda.set_device(0)
    torch.cuda.current_device()
    torch.cuda.get_device_name(0)
    torch.cuda.current_stream()
    torch.cuda.get_rng_state()
    torch.cuda.synchronize()
    torch.accelerator.current_device_index()
    torch.accelerator.set_device_index(0)
"""
QUERIES = """
    torch.cuda.current_device()
    torch.cuda.current_stream() == torch.cuda.default_stream()
    torch.cuda.get_device_capability()
    torch.cuda.is_bf16_supported()
    torch.cuda.is_tf32_supported()
    torch.cuda.is_current_stream_capturing()
    torch.cuda.get_sync_debug_mode()
    torch.cuda.get_allocator_backend()
    torch.cuda.get_per_process_memory_fraction()
    torch.manual_seed(7) and torch.cuda.initial_seed()
    len(torch.cuda.get_rng_state())
    str(torch.accelerator.current_accelerator())
    cuda.is_built(), cuda.is_flash_attention_available()
    cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
"""


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def initializes(statement):
    if (child := os.fork()) == 0:
        try:
            eval(statement)
            os._exit(torch.cuda.is_initialized())
        finally:
            os._exit(2)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def attention_kernels():
    dtypes = (torch.float16, torch.float32, torch.float64)
    for dtype, width, variant in itertools.product(
        dtypes, (4, 6, 64, 264), ("", "mask", "causal", "gqa", "host")
    ):
        options = {"dtype": dtype, "device": "cpu" if variant == "host" else "cuda"}
        query = torch.empty(2, 4, 8, width, **options)
        key = torch.empty(2, 2 if variant == "gqa" else 4, 16, width, **options)
        mask = torch.empty(2, 4, 8, 16, **options) if variant == "mask" else None
        params = cuda.SDPAParams(query, key, key, mask, 0.0, variant == "causal", variant == "gqa")
        answers = cuda.can_use_flash_attention(params), cuda.can_use_efficient_attention(params)
        yield f"attention, {dtype} {width} {variant}", answers


with syncbench.backend("sim") if sys.argv[1:] else contextlib.nullcontext():
    state = {f"initialized by {line}": initializes(line) for line in lines(FIRST_CALLS)}
    state |= {line: eval(line) for line in lines(QUERIES)}
    print(json.dumps(state | dict(attention_kernels())))
