"""One line for each site: why it waits, and how to avoid it. Backticks mark code."""

import re

from syncbench._record.result import Site

ADVICE = {
    "read": "The host needs a value that the GPU has yet to compute. Keep it in a tensor: branch with "
    "`torch.where`, add up metrics on the device, and read them only when you log.",
    "grad_scaler": "GradScaler reads its overflow flag to decide whether to step. An optimizer with "
    "`fused=True` takes the flag on the device.",
    "shape": "The size of the result depends on the data, so the host waits to learn it. Keep shapes "
    "fixed: work with a mask, or scatter into a tensor of known size.",
    "mask": "A boolean mask selects a number of elements that the host must learn. Use "
    "`torch.where(mask, a, b)` or `masked_fill`, which keep the shape.",
    "nonzero": "The host must learn how many elements are not zero. Give a bound with "
    "`torch.nonzero_static(x, size=n)`, or work with the mask itself.",
    "repeat_interleave": "The length of the result is the sum of a device tensor. Pass it as `output_size=`.",
    "bincount": "The number of bins is the largest value, which is on the device. Count into a tensor of "
    "known size with `scatter_add_`.",
    "error_check": "The operator reads a status from the GPU so that it can raise at once. Where there is a "
    "form that returns the status, such as `torch.linalg.inv_ex`, use that and look at the status later.",
    "upload": "A blocking copy to the GPU waits for all the work queued before it. Make the tensor on the "
    "device, upload it once outside the loop, or copy from pinned memory with `non_blocking=True`.",
    "index_upload": "An index or value that lives on the host is uploaded with a blocking copy. Keep index "
    "tensors on the device, and assign numbers with `index_fill_` or `fill_`.",
    "download": "A copy to ordinary host memory waits for all the work queued before it. Collect results "
    "on the device, and copy them once, after the loop.",
    "explicit": "The code asks to wait. Work on one stream is already in order; order two streams with "
    "`wait_stream`, and time with CUDA events that you read after the loop.",
    "unknown": "The source shows a wait but not its cause, which is most often a value that the host reads. "
    "Keep that value on the device; `--backend sim` names the operator.",
}

RACE = (
    "a `non_blocking` download is read before the host has waited for it, so on a GPU the value can be "
    "stale. Record an event after the copy, and wait for it before the read."
)

_BY_OPERATOR = {
    ("shape", "index"): "mask",
    ("shape", "index_put"): "mask",
    ("shape", "index_put_impl"): "mask",
    ("shape", "masked_select"): "mask",
    ("shape", "nonzero"): "nonzero",
    ("shape", "argwhere"): "nonzero",
    ("shape", "repeat_interleave"): "repeat_interleave",
    ("shape", "bincount"): "bincount",
    ("error_check", "repeat_interleave"): "repeat_interleave",
    ("error_check", "bincount"): "bincount",
    ("upload", "index"): "index_upload",
    ("upload", "index_put"): "index_upload",
    ("upload", "index_put_impl"): "index_upload",
}
_HOST_INDEXING = re.compile(r"\w\[(?:[^\[\]]*, ?)?\[|\] ?= ?-?[\d.]+$")
"""As in `x[[0, 3]]` and `x[0] = 1.0`. Their operator is a plain copy, so only the statement tells."""


def topic(site: Site) -> str:
    """The key of its line in `ADVICE`."""
    if site.file == "torch/amp/grad_scaler.py" and site.function == "_maybe_opt_step":
        return "grad_scaler"
    if site.kind == "upload" and _HOST_INDEXING.search(site.statement):
        return "index_upload"
    operator = re.sub(r"^aten(::|\.)", "", site.op or "").partition(".")[0].strip("_")
    return _BY_OPERATOR.get((site.kind, operator), site.kind)
