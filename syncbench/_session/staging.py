"""When a `non_blocking` download into pinned memory blocks all the same. Both backends ask this."""

from torch import Tensor


def is_staged(target: Tensor, source: Tensor) -> bool:
    """Whether torch downloads into a pageable temporary of its own, and copies from there to `target`.

    It does unless `target` is contiguous, or one `memcpy` serves: same dtype, same layout, no gaps.
    The stride of a dimension of size 1 is no part of a layout.
    """
    if target.is_contiguous():
        return False
    if target.dtype != source.dtype:
        return True
    extra = target.dim() - source.dim()  # the source is broadcast along these, and along its own of size 1
    source_strides = [0] * extra + [
        stride * (size > 1) for size, stride in zip(source.shape, source.stride(), strict=True)
    ]
    expected = 1
    for target_stride, source_stride, size in sorted(
        zip(target.stride(), source_strides, target.shape, strict=True)
    ):
        if size > 1 and not target_stride == source_stride == expected:
            return True
        expected *= size
    return False
