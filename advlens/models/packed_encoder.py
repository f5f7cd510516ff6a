"""The fast forward pass of encoder families and GPT-2, on the Hugging Face model's own weights."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from advlens.backends.selection import select_backend
from advlens.data.tokens import Tokens
from advlens.errors import require
from advlens.models.architectures.base import Architecture, find_architecture, is_transposed_linear
from advlens.models.encoder_layers import CastLayer, LayerRunner, cast_layer

_STANDARD_PACKAGES = ("torch.nn.modules.", "transformers.")


class PackedEncoder:
    """Runs an encoder through a backend. It holds no weights, and computes in the dtype of the enclosing autocast."""

    def __init__(self, model: Any, architecture: Architecture) -> None:
        self._model = model
        self.architecture = architecture
        self.layer_count = len(architecture.map_layers(model))
        self._mapped_modules = list(model.modules())
        self._cast_layers: dict[tuple[torch.dtype, int], CastLayer] | None = None
        # Every mapping calls the linear layers of the head as modules, so hooks on those take effect.
        encoder_modules = set(model.base_model.modules())
        self._bypassed_modules = []
        for module in self._mapped_modules:
            if module in encoder_modules or not isinstance(module, nn.Linear):
                self._bypassed_modules.append(module)

    def is_usable(self) -> bool:
        """Whether this still equals the model's own `forward`: no module was replaced, patched or given a hook."""
        if list(self._model.modules()) != self._mapped_modules:
            return False
        return not any(map(_is_intercepted, self._bypassed_modules))

    @contextmanager
    def cache_weights(self) -> Iterator[None]:
        """Convert the weights to the compute dtype once. In this block they must not change or need gradients."""
        outer_cache = self._cast_layers
        self._cast_layers = {} if outer_cache is None else outer_cache
        try:
            yield
        finally:
            self._cast_layers = outer_cache

    def classify(self, inputs: Tensor, tokens: Tokens, input_layer: int = 0) -> Tensor:
        """Return a sequence classifier's logits, (texts, classes). The arguments are those of `encode`."""
        packing = tokens.packing
        pooling = self.architecture.get_pooling(self._model)
        if pooling == "mean":
            pooled = packing.sum(self.encode(inputs, tokens, None, input_layer)) / packing.lengths[:, None]
        else:
            token_indices = packing.starts if pooling == "first" else self._find_last_tokens(tokens)
            pooled = self.encode(inputs, tokens, token_indices, input_layer)
        with disable_autocast(pooled.device):
            return self.architecture.classify(self._model, pooled)

    def _find_last_tokens(self, tokens: Tokens) -> Tensor:
        """Return the index of each text's last token that is not the padding token, which a decoder's head reads."""
        packing = tokens.packing
        positions = packing.positions
        pad_id = getattr(self._model.config, "pad_token_id", None)
        if pad_id is not None:
            positions = positions.masked_fill(tokens.ids == pad_id, 0)
        return packing.starts + packing.pad(positions).amax(1)

    def predict_tokens(self, embeddings: Tensor, tokens: Tokens, token_indices: Tensor) -> Tensor:
        """Return a masked language model's logits, (texts, vocab_size), at one token of each text."""
        hidden = self.encode(embeddings, tokens, token_indices)
        with disable_autocast(hidden.device):
            return self.architecture.predict_tokens(self._model, hidden)

    def encode(
        self, inputs: Tensor, tokens: Tokens, token_indices: Tensor | None = None, input_layer: int = 0
    ) -> Tensor:
        """Return the last hidden states, in the dtype of `inputs`.

        Args:
            inputs: The hidden states of `input_layer`, shape (tokens, width).
            tokens: The batch.
            token_indices: One token of each text, shape (texts,). The default is all tokens.
            input_layer: 0 for the word embeddings, or the number of a layer. Only the layers above it run.
        """
        if input_layer == self.layer_count:
            return inputs if token_indices is None else inputs[token_indices]
        packing = tokens.packing
        dtype = _get_compute_dtype(inputs)
        with disable_autocast(inputs.device):
            *layers, last_layer = self._get_cast_layers(dtype, range(input_layer, self.layer_count))
            runner, hidden = self._start_pass(inputs, tokens, dtype, input_layer)
            for layer in layers:
                hidden = runner.encode_all_tokens(layer, hidden)
            if token_indices is None:
                output = runner.backend.extract_tokens(runner.encode_all_tokens(last_layer, hidden), packing)
            else:
                output = runner.encode_selected_tokens(last_layer, hidden, token_indices - packing.starts)
            return self.architecture.finalize(self._model, output.to(inputs.dtype))

    def encode_layers(self, embeddings: Tensor, tokens: Tokens, layers: Collection[int]) -> dict[int, Tensor]:
        """Return the hidden states, (tokens, hidden_size), of each of `layers`, which are numbered from 1."""
        states = {}
        dtype = _get_compute_dtype(embeddings)
        with disable_autocast(embeddings.device):
            runner, hidden = self._start_pass(embeddings, tokens, dtype, input_layer=0)
            for number, layer in enumerate(self._get_cast_layers(dtype, range(max(layers))), start=1):
                hidden = runner.encode_all_tokens(layer, hidden)
                if number in layers:
                    states[number] = runner.backend.extract_tokens(hidden, tokens.packing).to(embeddings.dtype)
            if self.layer_count in states:
                states[self.layer_count] = self.architecture.finalize(self._model, states[self.layer_count])
        return states

    def _start_pass(
        self, inputs: Tensor, tokens: Tokens, dtype: torch.dtype, input_layer: int
    ) -> tuple[LayerRunner, Tensor]:
        """Return the batch's runner, and the input of the layer above `input_layer` in its backend's layout."""
        backend = select_backend(inputs.device, dtype, tokens.packing.max_length)
        if input_layer == 0:
            # The sum with the positions and the first normalisation stay in float32, which keeps a small perturbation.
            inputs = self.architecture.embed(self._model, inputs, tokens, backend.dropout)
        return LayerRunner(backend, tokens.packing), backend.arrange_rows(inputs, tokens.packing, inputs.shape[1])

    def _get_cast_layers(self, dtype: torch.dtype, indices: range) -> list[CastLayer]:
        cache = {} if self._cast_layers is None else self._cast_layers
        missing_indices = [index for index in indices if (dtype, index) not in cache]
        if missing_indices:
            layers = self.architecture.map_layers(self._model)
            for index in missing_indices:
                cache[dtype, index] = cast_layer(layers[index], dtype)
        return [cache[dtype, index] for index in indices]


def _get_compute_dtype(inputs: Tensor) -> torch.dtype:
    device_type = inputs.device.type
    if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
        return torch.get_autocast_dtype(device_type)
    return inputs.dtype


def disable_autocast(device: torch.device) -> torch.autocast:
    """Return a context without autocast on `device`, which need not support autocast."""
    return torch.autocast(device.type if torch.amp.is_autocast_available(device.type) else "cpu", enabled=False)


def _is_intercepted(module: nn.Module) -> bool:
    """Whether a user has replaced `module.forward` or registered a hook. Torch has no public way to list hooks."""
    attributes = vars(module)
    if "forward" in attributes or attributes["_backward_hooks"] or attributes["_backward_pre_hooks"]:
        return True
    for hook in (*attributes["_forward_hooks"].values(), *attributes["_forward_pre_hooks"].values()):
        # Transformers leaves hooks of its own behind after `output_hidden_states`. They change no output.
        if not getattr(hook, "__module__", "").startswith("transformers."):
            return True
    return False


def _has_standard_modules(model: Any, architecture: Architecture) -> bool:
    """Whether the model is as transformers builds it. Adapters such as LoRA, and quantisation, replace its layers."""
    if not all(type(module).__module__.startswith(_STANDARD_PACKAGES) for module in model.modules()):
        return False
    try:
        layers = architecture.map_layers(model)
    except AttributeError:  # a block was replaced, for example by nn.Identity
        return False
    for layer in layers:
        linears = (*layer.qkv, layer.attention_output, layer.ffn_input, layer.ffn_output)
        if not all(type(linear) is nn.Linear or is_transposed_linear(linear) for linear in linears):
            return False
        if not layer.normalizes_first and {type(layer.attention_norm), type(layer.ffn_norm)} != {nn.LayerNorm}:
            return False
    return bool(layers)


def create_packed_encoder(model: Any, architecture: Architecture | None = None) -> PackedEncoder | None:
    """Return the packed encoder of a Hugging Face model, or None if the model must run through its own `forward`.

    Args:
        model: A base model, a sequence classifier or a masked language model.
        architecture: The mapping of its modules. The default is the built-in one for its `model_type`.
    """
    if architecture is not None:
        require(architecture.supports(model), f"{type(architecture).__name__} does not support {type(model).__name__}")
        return PackedEncoder(model, architecture)
    built_in = find_architecture(model.config.model_type)
    if built_in is None or not built_in.supports(model) or not _has_standard_modules(model, built_in):
        return None
    return PackedEncoder(model, built_in)
