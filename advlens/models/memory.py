"""Fitting model calls into a device's memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from advlens.data.tokens import Tokens
from advlens.errors import InputError

_CPU_BATCH_TOKENS = 4096
_CUDA_BATCH_TOKENS = 65_536
_OTHER_BATCH_TOKENS = 8192
_SAVED_VALUES_PER_HIDDEN_UNIT = 20  # that a transformer layer keeps for the backward pass, for each token
_USABLE_MEMORY_FRACTION = 0.7


def get_default_batch_tokens(device: torch.device) -> int:
    """Return the tokens in a batch. Free memory plays no part, so that all processes form the same batches."""
    return {"cpu": _CPU_BATCH_TOKENS, "cuda": _CUDA_BATCH_TOKENS}.get(device.type, _OTHER_BATCH_TOKENS)


def estimate_token_capacity(config: Any, device: torch.device, dtype: torch.dtype) -> int | None:
    """Estimate how many tokens of a forward and backward pass fit in free GPU memory. None on other devices."""
    if device.type != "cuda":
        return None
    text_config = config.get_text_config()
    hidden_units = getattr(text_config, "num_hidden_layers", 1) * getattr(text_config, "hidden_size", 1)
    free_bytes, _ = torch.cuda.mem_get_info(device)
    free_bytes += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    bytes_per_token = hidden_units * _SAVED_VALUES_PER_HIDDEN_UNIT * dtype.itemsize
    capacity = max(1, int(_USABLE_MEMORY_FRACTION * free_bytes / bytes_per_token))
    return 1 << (capacity.bit_length() - 1)  # a power of two, so that small changes in free memory change no batch


class BatchSplitter:
    """Divides a batch among model calls, and halves their size whenever one runs out of memory.

    Args:
        token_limit: The most tokens in a call, padding included. None sets no limit before memory runs out.
    """

    def __init__(self, token_limit: int | None) -> None:
        self.token_limit = token_limit

    def map_slices[Output](self, function: Callable[[Tokens, Tensor], Output], tokens: Tokens) -> list[Output]:
        """Return `function(part, example_indices)` for consecutive slices of `tokens`. It may be called again."""
        outputs = []
        lengths = tokens.packing.host_lengths
        start = 0
        while start < len(tokens):
            max_length = int(lengths[start:].max())
            end = len(tokens)
            if self.token_limit is not None:
                end = min(end, start + max(1, self.token_limit // max_length))
            indices = torch.arange(start, end)
            try:
                outputs.append(function(tokens if len(indices) == len(tokens) else tokens.select(indices), indices))
                start = end
            except torch.OutOfMemoryError as error:
                if len(indices) == 1:
                    message = f"one text of {max_length} tokens does not fit in device memory: lower max_length"
                    raise InputError(message) from error
                self.token_limit = len(indices) // 2 * max_length
        return outputs
