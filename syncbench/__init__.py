"""Find where a PyTorch program makes the host wait for the GPU.

The names in `__all__` are the whole Python API. Importing this package does not import torch.
"""

from syncbench._capture.api import allow, backend, device_work, no_sync, step, watch
from syncbench._render.api import tables

__version__ = "0.1.0"
__all__ = ["allow", "backend", "device_work", "no_sync", "step", "tables", "watch"]
