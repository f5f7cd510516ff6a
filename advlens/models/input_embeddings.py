"""A Hugging Face model's word embeddings, as its embedding module outputs them.

Some modules do more than a lookup: Gemma's multiplies by the square root of the hidden size. Perturbations are added
to the module's output, so every word embedding in advlens is in that space, and not in the space of the weights.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook


@dataclass(frozen=True)
class _CachedMatrix:
    weight_versions: list[tuple[int, int]]
    matrix: Tensor


_matrix_cache: WeakKeyDictionary[nn.Module, _CachedMatrix] = WeakKeyDictionary()


def get_embedding_module(hf: Any) -> Any:
    """Return the module that embeds the input tokens. In an encoder-decoder, that is the encoder's."""
    if hf.config.is_encoder_decoder:
        return _get_stack(hf, "encoder").get_input_embeddings()
    return hf.get_input_embeddings()


def get_decoder_embedding_module(hf: Any) -> Any:
    """Return the module that embeds the decoder's tokens in the encoder-decoder `hf`."""
    return _get_stack(hf, "decoder").get_input_embeddings()


def _get_stack(hf: Any, name: str) -> Any:
    return getattr(hf.base_model.base_model, name)  # a PEFT model's first `base_model` is its wrapper


def get_embedding_scale(hf: Any) -> float:
    """Return the factor by which the embedding module multiplies the rows of its weight."""
    return float(getattr(get_embedding_module(hf), "embed_scale", 1.0))


def get_embedding_matrix(hf: Any) -> Tensor:
    """Return every token's word embedding, shape (vocab_size, embedding_dim), detached. Do not write to it.

    For a plain lookup this is the weight itself. Otherwise it is a copy, cached until the weights change.
    """
    module = get_embedding_module(hf)
    if type(module) is nn.Embedding:
        return module.weight.detach()
    weight_versions = [(weight.data_ptr(), _get_version(weight)) for weight in module.parameters()]
    cached = _matrix_cache.get(module)
    if cached is None or cached.weight_versions != weight_versions:
        _register_cache_invalidation()
        _matrix_cache.pop(module, None)
        device = module.weight.device
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
            matrix = module.forward(torch.arange(len(module.weight), device=device))
        cached = _matrix_cache[module] = _CachedMatrix(weight_versions, matrix)
    return cached.matrix


def _get_version(weight: Tensor) -> int:
    """Return autograd's count of in-place writes to `weight`."""
    return 0 if weight.is_inference() else weight._version


@cache
def _register_cache_invalidation() -> None:
    """Empty the cache after every optimiser step, because fused optimisers do not count their writes."""
    register_optimizer_step_post_hook(lambda *_: _matrix_cache.clear())


def set_embedding_matrix(hf: Any, matrix: Tensor) -> None:
    """Overwrite the weights so that `get_embedding_matrix` returns `matrix`, shape (vocab_size, embedding_dim)."""
    with torch.no_grad():
        get_embedding_module(hf).weight.copy_(matrix / get_embedding_scale(hf))


def embed_token_ids(hf: Any, token_ids: Tensor) -> Tensor:
    """Return the word embeddings of `token_ids`, shape (token_count, embedding_dim)."""
    return get_embedding_module(hf)(token_ids)
