"""Keeping libraries' beliefs about the GPU in step with the simulator."""

import os
import re
import sys

from syncbench._sim.private.patching import Patches

_CACHING_MODULES = (
    "accelerate.utils.environment",
    "accelerate.utils.imports",
    "diffusers.utils.torch_utils",
    "lightning.fabric.accelerators.cuda",
    "lightning.fabric.accelerators.mps",
    "lightning_fabric.accelerators.cuda",
    "lightning_fabric.accelerators.mps",
    "torch.utils._triton",
    "transformers.utils.import_utils",
)
_ABOUT_THE_GPU = re.compile("cuda|gpu|mps|xpu|bf16|fp16|tf32|device|accelerator|has_triton$")


def _forget_answers() -> None:
    """These modules cache whether there is a GPU, and the answer changes as the backend starts and stops."""
    for module in filter(None, map(sys.modules.get, _CACHING_MODULES)):
        for name, value in list(vars(module).items()):
            if _ABOUT_THE_GPU.search(name) and hasattr(value, "cache_clear"):
                value.cache_clear()
        if accelerator := vars(module).get("MPSAccelerator"):
            getattr(accelerator.is_available, "cache_clear", int)()


def install(patches: Patches) -> None:
    _forget_answers()
    patches.on_exit(_forget_answers)
    if "USE_HUB_KERNELS" not in os.environ:  # or transformers would download CUDA kernels
        os.environ["USE_HUB_KERNELS"] = "0"
        patches.on_exit(os.environ.pop, "USE_HUB_KERNELS", None)
