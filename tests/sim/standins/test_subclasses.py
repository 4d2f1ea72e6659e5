import torch
from torch.utils._pytree import tree_map_only

import syncbench


class Checked(torch.Tensor):
    """Looks at its values on the host before each sum."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(
            cls, inner.shape, dtype=inner.dtype, device=inner.device
        )
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        args = tree_map_only(cls, lambda wrapper: wrapper.inner, args)
        if func is torch.ops.aten.sum.default:
            return torch.full((), sum(args[0].tolist()), device=args[0].device)
        return cls(func(*args, **kwargs))


def test_a_read_inside_torch_dispatch_is_counted(sim):
    x = Checked(torch.ones(3, device="cuda"))
    with syncbench.watch() as recording:
        total = x.sum()
    assert [(sync.kind, sync.function) for sync in recording.syncs] == [("download", "__torch_dispatch__")]
    assert (total.is_cuda, total.item()) == (True, 3)


def test_a_cast_stays_on_the_device_and_a_move_leaves_it(sim):
    x = Checked(torch.ones(3, device="cuda"))
    with syncbench.watch() as recording:
        assert x.double().inner.is_cuda
        assert x.to(torch.half).inner.is_cuda
        assert x.new_zeros(2).inner.is_cuda
        assert not recording.syncs
        assert x.cpu().inner.is_cpu
    assert len(recording.syncs) == 1
