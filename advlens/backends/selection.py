"""Choosing the backend for a device and dtype."""

import torch

from advlens.backends.base import Backend
from advlens.backends.cpu import CpuBackend

_MAX_CPU_BLOCK_LENGTH = 1024  # tokens; the CPU backend keeps length × length attention weights for each head


def select_backend(device: torch.device, dtype: torch.dtype, max_length: int) -> Backend:
    """Return the backend for hidden states of `dtype` on `device`, in a batch of up to `max_length` tokens a text."""
    if device.type == "cpu" and dtype == torch.float32 and max_length <= _MAX_CPU_BLOCK_LENGTH:
        return CpuBackend()
    return Backend()
