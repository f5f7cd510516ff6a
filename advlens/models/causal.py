"""Causal language models, whose classes are the possible next tokens."""

from __future__ import annotations

__lazy_modules__ = [
    "transformers",
    "transformers.cache_utils",
    "transformers.models.auto.modeling_auto",
    "transformers.pytorch_utils",
]

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, get_args

import torch
from torch import Tensor, nn
from transformers.cache_utils import DynamicLayer
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES
from transformers.pytorch_utils import Conv1D

from advlens.backends.cpu_kernels import apply_linear
from advlens.backends.precision import ComputeDtype
from advlens.data.tokens import Tokens, move_to_device
from advlens.errors import require, require_choice
from advlens.models.hf_forward import run_hf_forward
from advlens.models.loading import ModelName, get_default_device, load_pretrained
from advlens.models.logit_model import LogitModel

MAX_PROMPT_TOKENS = 2048

_CPU_BATCH_TOKENS = 1024
_CACHED_BATCH_MULTIPLE = 4  # a cached token stores only its keys and values, so more of them fit in a batch
_MAX_BATCH_LOGITS = 2**27  # 512 MiB in float32; an attack step holds several such tensors
_FLOAT32_LOGIT_COUNT = 32  # per prompt, when the output layer runs in a 16-bit dtype
_FLOAT32_CACHE_TOLERANCE = 2e-3  # relative to the standard deviation of a prompt's logits
_CACHE_TOLERANCE_EPSILONS = 12  # the same in a 16-bit dtype, as a multiple of its machine epsilon


class LanguageModel(LogitModel):
    """A causal language model that returns float32 next-token logits, shape (prompts, vocab_size).

    Args:
        hf: A Hugging Face causal language model, on any device and in any floating-point dtype. It is not modified.
        tokenizer: Its fast tokenizer.
    """

    float16_gradient_scale = 1.0  # a log-odds loss has large gradients, which would overflow if scaled

    def __init__(self, hf: Any, tokenizer: Any) -> None:
        config = hf.config
        has_masked_lm_head = config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
        require(
            not has_masked_lm_head or getattr(config, "is_decoder", False),
            f"{hf.name_or_path} is an encoder, and predicts no next token: name a causal model",
        )
        position_count = getattr(config, "max_position_embeddings", MAX_PROMPT_TOKENS)
        super().__init__(hf, tokenizer, min(MAX_PROMPT_TOKENS, position_count))
        self._cache_parameter = "past_key_values"
        if "cache" in inspect.signature(hf.forward).parameters:
            self._cache_parameter = "cache"

    @classmethod
    def load(
        cls, name: ModelName, device: str | torch.device | None = None, compute_dtype: ComputeDtype = "auto"
    ) -> LanguageModel:
        """Load a model with frozen weights.

        Args:
            name: A Hub id or a `save_pretrained` directory.
            device: The default is the GPU if there is one.
            compute_dtype: The dtype of the weights and the matrix products. `auto` loads the checkpoint's dtype on a
                GPU and float32 on a CPU.
        """
        require_choice("compute_dtype", compute_dtype, get_args(ComputeDtype))
        device = torch.device(device or get_default_device())
        pretrained = load_pretrained("AutoModelForCausalLM", name, dtype=select_weight_dtype(compute_dtype, device))
        model = cls(pretrained.model, pretrained.tokenizer)
        require(not pretrained.untrained, f"{name} is not a trained causal language model")
        model.compute_dtype = compute_dtype
        model.requires_grad_(False)
        if device.type == "cpu":
            _install_cpu_linear(model.hf)
        return model.to(device)

    @property
    def head(self) -> nn.Linear:
        """The output layer."""
        return self.hf.get_output_embeddings()

    @property
    def has_tied_embeddings(self) -> bool:
        """Whether the embedding matrix is also the weight of the output layer."""
        return self.head.weight is self.hf.get_input_embeddings().weight

    def get_compute_dtype(self) -> torch.dtype:
        # Autocast converts every weight at every step, which a CPU cannot recover on one token per prompt.
        if self.compute_dtype == "auto" and self.device.type == "cpu":
            return self.weight_dtype
        return super().get_compute_dtype()

    def get_batch_tokens(self) -> int:
        if self.batch_tokens is None and self.device.type == "cpu":
            return _CPU_BATCH_TOKENS
        return super().get_batch_tokens()

    def split_batches(self, tokens: Tokens, cached_prefix: bool = False) -> list[Tensor]:
        """Return the CPU indices of each batch of prompts. Pass each batch to `map_within_memory`.

        Args:
            tokens: Any number of prompts.
            cached_prefix: Only the last token of each prompt is recomputed, which allows larger batches.
        """
        max_token_count = self.get_batch_tokens()
        if cached_prefix:
            max_token_count *= _CACHED_BATCH_MULTIPLE
        max_prompt_count = max(1, _MAX_BATCH_LOGITS // len(self.head.weight))
        batches: list[Tensor] = []
        for indices in tokens.packing.split_batches(max_token_count):
            batches.extend(indices.split(max_prompt_count))
        return batches

    def decode_token(self, token_id: int | Tensor) -> str:
        """Return the text of one token, with its leading space."""
        return self.tokenizer.backend.decode([int(token_id)], skip_special_tokens=False)

    def compute_logits(self, embeddings: Tensor, tokens: Tokens) -> Tensor:
        return self._run_prompts(embeddings, tokens, use_cache=False).logits[:, 0]

    def create_prefix_cache(self, tokens: Tokens) -> PrefixCache | None:
        """Cache the keys and values of all but the last token of each prompt.

        Args:
            tokens: A batch on the model's device.

        Returns:
            None if the model cannot resume from such a cache, for example with sliding-window attention.
        """
        prefix_lengths = tokens.packing.lengths - 1
        with self.frozen():
            embeddings = self.embed(tokens)
            with self.autocast():
                output = self._run_prompts(embeddings.to(self.weight_dtype), tokens, use_cache=True)
            hf_cache = output.get(self._cache_parameter)
            layers = getattr(hf_cache, "layers", None)
            if not layers or any(type(layer) is not DynamicLayer for layer in layers):
                return None
            cache = PrefixCache(self, hf_cache, prefix_lengths)
            resumed_logits = cache.compute_logits(embeddings[tokens.packing.starts + prefix_lengths])
        if not _agree_within_rounding(resumed_logits, output.logits[:, 0].float(), self.get_compute_dtype()):
            return None
        return cache

    def resume_from_cache(self, last_embeddings: Tensor, hf_cache: Any, prefix_lengths: Tensor) -> Tensor:
        """Run one more token of each prompt, and return float32 logits, shape (prompts, vocab_size).

        Args:
            last_embeddings: Shape (prompts, embedding_dim).
            hf_cache: A Hugging Face cache of right-padded prompts. The new keys and values are appended to it.
            prefix_lengths: The number of cached positions that each prompt attends to, shape (prompts,).
        """
        cached_length = hf_cache.get_seq_length()
        positions = torch.arange(cached_length + 1, device=last_embeddings.device)
        attention_mask = (positions < prefix_lengths[:, None]) | (positions == cached_length)
        with self.autocast(), self._float32_logits():
            output = self.hf(
                inputs_embeds=last_embeddings[:, None].to(self.weight_dtype),
                attention_mask=attention_mask.long(),
                position_ids=prefix_lengths[:, None],
                **{self._cache_parameter: hf_cache},
            )
        return output.logits[:, 0].float()

    def _run_prompts(self, embeddings: Tensor, tokens: Tokens, use_cache: bool) -> Any:
        """Call the Hugging Face model, with its output layer applied to the last token of each prompt only."""
        last_positions = tokens.packing.lengths - 1

        def select_last_tokens(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            return inputs[0].take_along_dim(last_positions[:, None, None], dim=1)

        with self.head.register_forward_pre_hook(select_last_tokens), self._float32_logits():
            return run_hf_forward(self.hf, embeddings, tokens, self.tokenizer.use_type_ids, use_cache=use_cache)

    @contextmanager
    def _float32_logits(self) -> Iterator[None]:
        with self.head.register_forward_hook(_recompute_top_logits, prepend=True):
            yield


class PrefixCache:
    """Computes the logits for any embedding of each prompt's last token, at the cost of that one token."""

    def __init__(self, model: LanguageModel, hf_cache: Any, prefix_lengths: Tensor) -> None:
        self._model = model
        self._hf_cache = hf_cache
        self._prefix_lengths = prefix_lengths

    def select(self, prompt_indices: Tensor) -> PrefixCache:
        """Return the cache of these prompts. An index may repeat."""
        prompt_indices = move_to_device(prompt_indices, self._prefix_lengths.device)
        hf_cache = self._copy_hf_cache()
        hf_cache.batch_select_indices(prompt_indices)
        return PrefixCache(self._model, hf_cache, self._prefix_lengths[prompt_indices])

    def compute_logits(self, last_embeddings: Tensor) -> Tensor:
        """Return float32 logits, shape (prompts, vocab_size), for embeddings of shape (prompts, embedding_dim)."""
        return self._model.resume_from_cache(last_embeddings, self._copy_hf_cache(), self._prefix_lengths)

    def _copy_hf_cache(self) -> Any:
        # A `DynamicLayer` replaces its tensors and never writes to them, so the copies can share them.
        hf_cache = copy.copy(self._hf_cache)
        hf_cache.layers = [copy.copy(layer) for layer in hf_cache.layers]
        return hf_cache


def select_weight_dtype(compute_dtype: ComputeDtype, device: torch.device) -> Any:
    """Return the `dtype` in which to load a decoder for `device`: a `torch.dtype`, or "auto" for the checkpoint's."""
    if compute_dtype != "auto":
        return getattr(torch, compute_dtype)
    if device.type == "cpu":
        return torch.float32
    return "auto"


def _recompute_top_logits(head: Any, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
    """Convert 16-bit logits to float32, and recompute the largest ones without rounding.

    GPT-2's logits are near -100, where bfloat16 has a resolution of 0.5, so rounding alone would change the argmax.
    """
    if logits.dtype == torch.float32:
        return logits
    top_ids = logits.detach().topk(min(_FLOAT32_LOGIT_COUNT, logits.shape[-1]), sorted=False).indices
    top_weights = head.weight[top_ids].float()  # (prompts, 1, top, hidden_size)
    top_logits = (top_weights * inputs[0].float().unsqueeze(-2)).sum(-1)  # autocast would round a matrix product
    if head.bias is not None:
        top_logits = top_logits + head.bias[top_ids]
    return logits.float().scatter(-1, top_ids, top_logits)


def _agree_within_rounding(logits: Tensor, expected_logits: Tensor, compute_dtype: torch.dtype) -> bool:
    """Whether two computations of the same logits, shape (prompts, vocab_size), differ by rounding errors only."""
    tolerance = max(_FLOAT32_CACHE_TOLERANCE, _CACHE_TOLERANCE_EPSILONS * torch.finfo(compute_dtype).eps)
    relative_errors = (logits - expected_logits).std(1) / expected_logits.std(1)
    if compute_dtype == torch.float32:
        return bool(relative_errors.max() <= tolerance)
    # The largest rounding error grows with the number of prompts, and their mean does not.
    return bool(relative_errors.mean() <= tolerance)


def _install_cpu_linear(hf: nn.Module) -> None:
    """Route the linear layers of `hf` through the CPU backend, in place."""
    for layer in hf.modules():
        if type(layer) in (nn.Linear, Conv1D):
            layer.forward = partial(_apply_linear_layer, layer)


def _apply_linear_layer(layer: Any, inputs: Tensor) -> Tensor:
    weight = layer.weight
    if type(layer) is Conv1D:  # GPT-2's linear layer stores the transpose
        weight = weight.T
    return apply_linear(inputs.flatten(0, -2), weight, layer.bias).unflatten(0, inputs.shape[:-1])
