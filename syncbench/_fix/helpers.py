"""The functions that a patch may add to a file. Each tests at run time what no reading of the code can show.

They are kept as text, with `{name}` and `{torch}` to fill in, and run on any Python that torch does.
"""

from typing import NamedTuple


class Helper(NamedTuple):
    name: str
    code: str


TO_HOST = Helper(
    "_to_host",
    '''\
def {name}(values):
    """`values` as a list, with its small CUDA tensors downloaded together."""
    values, groups = list(values), {{}}
    for i, value in enumerate(values):
        if {torch}.is_tensor(value) and value.is_cuda and value.numel() <= 2**16:
            groups.setdefault((value.device, value.dtype), []).append(i)
    for group in groups.values():
        flat = {torch}.cat([values[i].detach().flatten() for i in group]).cpu()
        for i, part in zip(group, flat.split([values[i].numel() for i in group])):
            values[i] = part.view(values[i].shape)
    return values
''',
)

TO_DEVICE = Helper(
    "_to_device",
    '''\
def {name}(tensor, device):
    """`tensor.to(device)`, without waiting where the copy cannot race."""
    # CUDA sets pageable memory aside before it returns. Other backends may not.
    is_safe = str(device).startswith("cuda") and not tensor.is_pinned()
    return tensor.to(device, non_blocking=is_safe)
''',
)

INDEX_FOR = Helper(
    "_index_for",
    '''\
def {name}(tensor, index):
    """`index`, with its positions sent to a CUDA `tensor` without waiting."""
    if not getattr(tensor, "is_cuda", False):
        return index
    if isinstance(index, tuple):
        return tuple({name}(tensor, part) for part in index)
    if isinstance(index, (list, range)) and {{type(i) for i in index}} == {{int}}:
        index = {torch}.tensor(index)
    if {torch}.is_tensor(index) and index.dim() and index.dtype == {torch}.long:
        return index.to(tensor.device, non_blocking=not index.is_pinned())
    return index
''',
)

ITEM_FOR_SUM = Helper(
    "_item_for_sum",
    '''\
def {name}(value, total):
    """`value.item()`. On CUDA a sum of floats stays there, in float64."""
    is_on_gpu = {torch}.is_tensor(value) and value.is_cuda
    if is_on_gpu and (value.is_floating_point() or not isinstance(total, int)):
        device = total.device if {torch}.is_tensor(total) else value.device
        return value.detach().reshape(()).to(device, {torch}.float64, copy=True)
    return value.item()
''',
)

FLOAT_FOR_SUM = Helper(
    "_float_for_sum",
    '''\
def {name}(value, total):
    """`float(value)`. On CUDA it stays there, in float64."""
    if {torch}.is_tensor(value) and value.is_cuda:
        device = total.device if {torch}.is_tensor(total) else value.device
        return value.detach().reshape(()).to(device, {torch}.float64, copy=True)
    return float(value)
''',
)

COUNT_FOR_SUM = Helper(
    "_count_for_sum",
    '''\
def {name}(count, total):
    """`int(count)`. On CUDA it stays there, on the device of `total`."""
    if {torch}.is_tensor(count) and count.is_cuda:
        device = total.device if {torch}.is_tensor(total) else count.device
        return count.reshape(()).to(device, {torch}.long, copy=True)
    return int(count)
''',
)

DIVIDE = Helper(
    "_divide",
    '''\
def {name}(values, count, plus=0):
    """`values / (count.item() + plus)`, without reading a count beside them."""
    if not {torch}.is_tensor(values) or values.device != count.device:
        return values / (count.item() + plus)
    dtype = {torch}.result_type(values, 1.0)
    wide = {torch}.promote_types(dtype, {torch}.float32)  # a count can overflow half
    divisor = count.detach().reshape(()).to(wide) + plus
    return (values.to(wide) / divisor).to(dtype)
''',
)

ITEM_FOR = Helper(
    "_item_for",
    '''\
def {name}(tensor, value, read={torch}.Tensor.item):
    """`read(value)` for arithmetic with `tensor`, unread if that is the same."""
    is_beside = {torch}.is_tensor(tensor) and tensor.device == value.device
    if is_beside and tensor.dtype in ({torch}.float32, {torch}.float64):
        return value.detach().reshape(()).to(tensor.dtype, copy=True)
    return read(value)
''',
)

MASK_FOR = Helper(
    "_mask_for",
    '''\
def {name}(values, mask):
    """`mask`, lined up with the first dimensions of `values`, as an index is."""
    shape = mask.shape + (1,) * (values.dim() - mask.dim())
    return mask.to(values.device).reshape(shape)
''',
)

MASKED_SUM = Helper(
    "_masked_sum",
    '''\
def {name}(values, mask, dim=None):
    """`values[mask].sum(dim)`, without waiting to learn how many are selected."""
    shape = values.shape[: mask.dim() if dim is None else 1]
    if (mask.dtype, mask.device, mask.shape) != ({torch}.bool, values.device, shape):
        return values[mask].sum(dim)
    mask = mask.reshape(mask.shape + (1,) * (values.dim() - mask.dim()))
    return {torch}.where(mask, values, 0).sum(dim)
''',
)

MASKED_MEAN = Helper(
    "_masked_mean",
    '''\
def {name}(values, mask, dim=None):
    """`values[mask].mean(dim)`, without waiting to learn how many are selected."""
    shape = values.shape[: mask.dim() if dim is None else 1]
    if (mask.dtype, mask.device, mask.shape) != ({torch}.bool, values.device, shape):
        return values[mask].mean(dim)
    mask = mask.reshape(mask.shape + (1,) * (values.dim() - mask.dim()))
    mask = mask.expand_as(values)
    wide = {torch}.promote_types(values.dtype, {torch}.float32)  # a sum can overflow half
    total = {torch}.where(mask, values, 0).sum(dim, dtype=wide)
    return (total / mask.sum(dim)).to(values.dtype)
''',
)

ROWS_FOR_LOSS = Helper(
    "_rows_for_loss",
    '''\
def {name}(logits, labels, mask):
    """`logits[mask], labels[mask]` for `cross_entropy`, which ignores the label -100."""
    if (
        (mask.dtype, labels.dtype) == ({torch}.bool, {torch}.long)
        and mask.shape == labels.shape == logits.shape[:-1]
        and mask.device == labels.device == logits.device
    ):
        logits = {torch}.where(mask[..., None], logits, 0)
        return logits.flatten(0, -2), {torch}.where(mask, labels, -100).flatten()
    return logits[mask], labels[mask]
''',
)

ASSIGN_UNDER_MASK = Helper(
    "_assign_where",
    '''\
def {name}(tensor, mask, row):
    """`tensor[mask] = row`, without waiting if all selected rows get the same."""
    if (
        all({torch}.is_tensor(t) and t.device == tensor.device for t in (mask, row))
        and (mask.dtype, mask.shape) == ({torch}.bool, tensor.shape[: mask.dim()])
        and row.dtype == tensor.dtype
        and row.dim() <= tensor.dim() - mask.dim()
    ):
        mask = mask.reshape(mask.shape + (1,) * (tensor.dim() - mask.dim()))
        tensor.copy_({torch}.where(mask, row, tensor))
    else:
        tensor[mask] = row
''',
)

COUNT_IN_BINS = Helper(
    "_count_in_bins",
    '''\
def {name}(values, bins):
    """`bincount` for values in `range(bins)`, without waiting to check that."""
    values = values.long()
    return values.new_zeros(bins).scatter_add_(0, values, {torch}.ones_like(values))
''',
)
