"""Tensors are where a GPU would have them, and what a GPU refuses is refused."""

import copy
import gc
import io
import pickle

import numpy as np
import pytest
import torch
from torch import nn

pytestmark = pytest.mark.usefixtures("sim")
CUDA = torch.device("cuda", 0)


class Marked(torch.Tensor):
    pass


def saved_and_loaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


def under_inference_mode(x):
    with torch.inference_mode():
        return nn.functional.normalize(x, dim=0)


def under_default_device(x):
    with torch.device("cuda"):
        return nn.Linear(2, 2).weight + torch.tensor([1.0, 2.0])


ON_DEVICE = {
    "arithmetic": lambda x: 2**x % 5 + 1,
    "view": lambda x: x[1:].unflatten(0, (1, 2)),
    "like": torch.zeros_like,
    "like a host tensor": lambda x: torch.ones_like(x.cpu(), device="cuda"),
    "bare index": lambda x: torch.ones(2, device=0) + torch.ones(2).to(0),
    "as another tensor": lambda x: torch.ones(2).to(x) + torch.ones(2).type_as(x),
    "new": lambda x: x.new([1, 2]) + x.new(2).zero_() + x.new_tensor([1, 2]),
    "as_tensor": lambda x: torch.as_tensor(x) + torch.as_tensor(np.ones(3), device="cuda"),
    "legacy type": lambda x: torch.cuda.FloatTensor([1]) + torch.ones(1).type("torch.cuda.FloatTensor"),
    "host scalar": lambda x: torch.tensor(2.0) * x,
    "factory inside C++": lambda x: nn.functional.one_hot(x.long(), 3),
    "out": lambda x: torch.add(x, x, out=torch.empty(0, device="cuda")),
    "sparse": lambda x: torch.sparse_coo_tensor([[0, 1, 2]], x, check_invariants=False).coalesce().values(),
    "deepcopy": copy.deepcopy,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "checkpoint": saved_and_loaded,
    "map_location": lambda x: saved_and_loaded(x.cpu(), map_location="cuda"),
    "meta module": lambda x: nn.Linear(2, 2, device="meta").to_empty(device="cuda").weight,
    "lazy module": lambda x: nn.LazyLinear(2).cuda()(x),
    "rnn": lambda x: nn.LSTM(3, 2).cuda()(x[None])[0],
    "DataParallel": lambda x: nn.DataParallel(nn.Linear(3, 2).cuda())(x.cpu()[None]),
    "vmap": torch.vmap(lambda x: x * 2),
    "func.grad": torch.func.grad(lambda x: x.sum()),
    "batched gradients": lambda x: torch.autograd.functional.jacobian(torch.sin, x, vectorize=True),
    "emptied": lambda x: x.set_(),
    "subclass": lambda x: nn.functional.relu(x.as_subclass(Marked).cpu().cuda()),
    "inference mode": under_inference_mode,
    "default device": under_default_device,
}
ON_HOST = {
    "cpu": lambda x: x.cpu(),
    "like": lambda x: torch.zeros_like(x, device="cpu"),
    "list of elements": lambda x: torch.tensor([x[0], x[1]]),
    "legacy type": lambda x: x.type(torch.FloatTensor),
    "map_location": lambda x: saved_and_loaded(x, map_location="cpu"),
    "indexed by a device scalar": lambda x: torch.ones(3)[x[0].long()],
}


@pytest.mark.filterwarnings("ignore:syncbench.*sparse")
@pytest.mark.parametrize("name", ON_DEVICE)
def test_result_is_on_the_device(name):
    result = ON_DEVICE[name](torch.ones(3, device="cuda"))
    assert (result.device, result.is_cuda, result.is_cpu, result.get_device()) == (CUDA, True, False, 0)


@pytest.mark.parametrize("name", ON_HOST)
def test_result_is_on_the_host(name):
    result = ON_HOST[name](torch.ones(3, device="cuda"))
    assert (result.device.type, result.is_cuda, result.is_cpu) == ("cpu", False, True)


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:syncbench")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch cannot compile TorchScript")
def test_torchscript_allocates_beside_its_arguments(sim):
    @torch.jit.script
    def zeros_beside(x: torch.Tensor):
        return torch.zeros([2], device=x.device)

    assert zeros_beside(torch.ones(1, device="cuda")).is_cuda
    assert zeros_beside(torch.ones(1)).is_cpu
    assert ["TorchScript" in note for note in sim.session.notes] == [True]


def test_moving_copies_and_staying_does_not():
    host = torch.zeros(2)
    device = host.cuda()
    device += 1
    assert host.tolist() == [0, 0]
    assert device.cuda() is device
    assert device.to("cuda", torch.float32, False, True) is not device


def test_an_index_is_kept():
    x = torch.ones(2, device="cuda:1")
    assert (x + 1).device == saved_and_loaded(x.cpu(), map_location="cuda:0").to(1).device == x.device
    with torch.cuda.device(1):
        assert torch.ones(1, device="cuda").device == x.device
    assert x.cuda().device == CUDA


def test_visible_devices_exist_and_serve_data_parallel(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    model = nn.Linear(1, 1, bias=False).cuda()
    seen = []
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].device.index))
    nn.DataParallel(model)(torch.tensor([[1.0], [2.0]])).sum().backward()
    assert (sorted(seen), model.weight.grad.device, model.weight.grad.item()) == ([0, 1], CUDA, 3)


def test_a_checkpoint_names_the_device():
    locations = []
    saved_and_loaded([torch.ones(1).cuda(), torch.ones(1)], map_location=lambda _, tag: locations.append(tag))
    assert locations == ["cuda:0", "cpu"]


@pytest.mark.libraries
@pytest.mark.parametrize("device_map", ["auto", {"": 0}], ids=str)
def test_from_pretrained_follows_a_device_map(tmp_path, device_map):
    from transformers import GPT2Config, GPT2Model

    saved = GPT2Model(GPT2Config(vocab_size=8, n_positions=4, n_embd=4, n_layer=1, n_head=1)).cuda()
    saved.save_pretrained(tmp_path)
    loaded = GPT2Model.from_pretrained(tmp_path, device_map=device_map)
    assert {parameter.device for parameter in loaded.parameters()} == {CUDA}
    assert torch.equal(loaded.wte.weight, saved.wte.weight)


REFUSED = {
    "mixed": (lambda x: x + torch.ones(3), RuntimeError, "same device"),
    "mixed in a list": (lambda x: torch.stack([x, torch.ones(3)]), RuntimeError, "same device"),
    "two devices": (lambda x: x + x.to("cuda:1"), RuntimeError, "cuda:0 and cuda:1"),
    "module left behind": (nn.Linear(3, 2), RuntimeError, "same device"),
    "host scalar written": (lambda x: torch.tensor(0.0).add_(x[0]), RuntimeError, "same device"),
    "numpy": (lambda x: x.numpy(), TypeError, "can't convert cuda:0"),
    "np.asarray": (np.asarray, TypeError, "can't convert cuda:0"),
    "pinning": (lambda x: x.pin_memory(), RuntimeError, "only dense CPU tensors"),
    "grad": (lambda x: setattr(x, "grad", torch.ones(3)), RuntimeError, "gradient with device"),
    "seed of backward": (lambda x: x.requires_grad_().backward(torch.ones(3)), RuntimeError, "device"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refuses_what_a_gpu_refuses(name):
    call, error, message = REFUSED[name]
    with pytest.raises(error, match=message):
        call(torch.ones(3, device="cuda"))


def test_memory_statistics_follow_the_tensors():
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    x = torch.ones(1024, device="cuda")
    view = x[1:]
    assert torch.cuda.memory_allocated() == torch.accelerator.memory_allocated() == before + 4096
    del x, view
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (before, before + 4096)
    free, total = torch.cuda.mem_get_info()
    assert total - free == before
    assert "Allocated memory" in torch.cuda.memory_summary()


def test_torch_describes_a_gpu(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert torch.cuda.is_available()
    assert torch.version.cuda
    assert torch.cuda.device_count() == torch.accelerator.device_count() == 1
    assert torch.accelerator.current_accelerator().type == "cuda"
    assert "Simulated" in torch.cuda.get_device_name()
    assert torch.cuda.get_device_properties("cuda").total_memory > 0
    assert torch.cuda.is_bf16_supported()
    assert torch.cuda.is_tf32_supported()
