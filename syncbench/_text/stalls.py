"""The stalls of a warm-up that never ends: what each is called, and how it is mended."""

CUDNN_BENCHMARK = "cudnn.benchmark"
FFT_PLAN = "cufftMakePlanMany"
AUTOTUNE = "triton.autotune"
RECOMPILE = "torch.compile"
NEW_GRAPH = "reduce-overhead"
PINNING = "cudaHostAlloc"
DEVICE_ALLOCATION = "cudaMalloc"
DEVICE_FREE = "cudaFree"
HOST_FREE = "cudaFreeHost"
LIBRARY_WAIT = "synchronize"

WARM_UP = {
    CUDNN_BENCHMARK: "with `cudnn.benchmark`, each new shape of a convolution times its candidate kernels. "
    "Pad to a few shapes, or switch it off.",
    FFT_PLAN: "cuFFT makes a plan for each size that is not in its cache. Pad to a few sizes, or raise "
    "`torch.backends.cuda.cufft_plan_cache.max_size`.",
    AUTOTUNE: "Triton times every configuration for each new value of its `key`. Take the size out of the "
    "key, or round it to a power of two.",
    RECOMPILE: "`torch.compile` compiles again when a guard fails. Pass what changes as a tensor, or mark it "
    "dynamic. `TORCH_LOGS=recompiles` shows each guard.",
    NEW_GRAPH: "`reduce-overhead` records another CUDA graph for each new size. Pad to a few sizes.",
    PINNING: "new pinned memory comes from the driver, which may wait for the device. Free pinned tensors "
    "that are done with, or take turns among a few buffers.",
    DEVICE_ALLOCATION: "the allocator asks the driver for more memory. Look for tensors that are kept, or "
    "for growing sizes, and try `PYTORCH_ALLOC_CONF=expandable_segments:True`.",
    DEVICE_FREE: "giving memory back to the driver waits for the device. The allocator does so when it runs "
    "out: lower the peak, or try `PYTORCH_ALLOC_CONF=expandable_segments:True`.",
    HOST_FREE: "giving pinned memory back to the driver waits for the device. Use the buffer again.",
    LIBRARY_WAIT: "a library waits for the device, where torch does not see it. Look for another operator or "
    "backend, or keep its shapes the same.",
}
"""By the stall's `op`."""
UNCONFIRMED = "The simulator predicts this from the library's source, and no GPU has confirmed the rule."
