"""One batch's pass through the layers of the packed encoder."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from advlens.backends.base import Affine, Backend
from advlens.data.tokens import Packing
from advlens.models.architectures.base import LayerWeights, RotaryEmbedding, is_transposed_linear


@dataclass(frozen=True)
class CastLayer:
    """A layer with its linear tensors in the compute dtype, and its query, key and value projections fused."""

    modules: LayerWeights
    dtype: torch.dtype
    qkv: Affine
    attention_output: Affine
    ffn_input: Affine
    ffn_output: Affine


def cast_layer(modules: LayerWeights, dtype: torch.dtype) -> CastLayer:
    """Convert a layer's linear tensors to `dtype`. Gradients flow back to the modules' weights."""

    def cast(*linears: nn.Linear) -> Affine:
        weight = _concatenate([_get_weight(linear) for linear in linears]).to(dtype)
        if linears[0].bias is None:
            return Affine(weight, None)
        return Affine(weight, _concatenate([linear.bias for linear in linears]).to(dtype))

    return CastLayer(
        modules,
        dtype,
        qkv=cast(*modules.qkv),
        attention_output=cast(modules.attention_output),
        ffn_input=cast(modules.ffn_input),
        ffn_output=cast(modules.ffn_output),
    )


def _get_weight(linear: nn.Linear) -> Tensor:
    """Return a view of shape (output_size, input_size)."""
    return linear.weight.mT if is_transposed_linear(linear) else linear.weight


def _concatenate(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors)


@dataclass
class LayerRunner:
    """Applies layers to one batch, whose hidden states are (rows, hidden_size) in the backend's layout.

    Layers that normalise their input keep the residual stream in float32, because it grows from layer to layer. Other
    layers return it in the compute dtype.
    """

    backend: Backend
    packing: Packing
    _rotations: dict[RotaryEmbedding, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def encode_all_tokens(self, layer: CastLayer, hidden: Tensor) -> Tensor:
        """Return the output of `layer` at every row."""
        return self._finish_layer(layer, self._attend_from_all(layer, hidden), hidden)

    def encode_selected_tokens(self, layer: CastLayer, hidden: Tensor, positions: Tensor) -> Tensor:
        """Return the output of `layer` at one position of each example, shape (examples, hidden_size)."""
        modules = layer.modules
        selection = (torch.arange(len(positions), device=positions.device), positions)
        padded = self.backend.pad_rows(hidden if modules.normalizes_first else hidden.to(layer.dtype), self.packing)
        residual = padded[selection]
        if modules.rotary_embedding is not None or modules.window is not None:
            attended = self.backend.pad_rows(self._attend_from_all(layer, hidden), self.packing)[selection]
            return self._finish_layer(layer, attended, residual)
        if modules.normalizes_first:
            padded = modules.attention_norm(padded).to(layer.dtype)
        key_mask = self.packing.mask
        if modules.is_causal:
            key_mask = torch.arange(self.packing.max_length, device=positions.device) <= positions[:, None]
        return self._finish_layer(layer, self._attend_from(layer, padded[selection], padded, key_mask), residual)

    def _attend_from_all(self, layer: CastLayer, hidden: Tensor) -> Tensor:
        modules = layer.modules
        inputs = modules.attention_norm(hidden) if modules.normalizes_first else hidden
        qkv = self.backend.linear(inputs.to(layer.dtype), layer.qkv).unflatten(1, (3, modules.head_count, -1))
        if modules.rotary_embedding is not None:
            qkv = self._rotate(qkv, modules.rotary_embedding)
        if modules.is_causal:
            return self._attend_causally(qkv, modules.attention_dropout)
        return self.backend.attend(qkv, self.packing, modules.attention_dropout, modules.window)

    def _attend_causally(self, qkv: Tensor, dropout: float) -> Tensor:
        """Padding is on the right, where no token attends to it, so the kernel needs no mask."""
        query, key, value = self.backend.pad_rows(qkv, self.packing).transpose(1, 3).unbind(2)
        attended = F.scaled_dot_product_attention(query, key, value, dropout_p=dropout, is_causal=True)
        packed = self.packing.unpad(attended.transpose(1, 2)).flatten(1)
        return self.backend.arrange_rows(packed, self.packing, packed.shape[1])

    def _attend_from(self, layer: CastLayer, selected: Tensor, padded: Tensor, key_mask: Tensor) -> Tensor:
        """Attend from one row of each example to the rows of `padded`, (examples, max_length, dim), in `key_mask`.

        With a single query, the key and value matrices are applied to the query and to the weighted mean of the
        tokens, not to every token. The key's bias shifts all scores alike and drops out.
        """
        head_count = layer.modules.head_count
        query_weight, key_weight, value_weight = layer.qkv.weight.unflatten(0, (3, head_count, -1))
        biases = None if layer.qkv.bias is None else layer.qkv.bias.view(3, head_count, -1)
        query_layer = Affine(query_weight.flatten(0, 1), None if biases is None else biases[0].flatten())
        query = self.backend.linear(selected, query_layer).unflatten(1, (head_count, -1))  # (examples, heads, head_dim)
        projected_query = torch.einsum("ehk,hkd->ehd", query * query.shape[-1] ** -0.5, key_weight)
        scores = (padded @ projected_query.mT).mT  # (examples, heads, max_length)
        scores = scores.masked_fill(~key_mask[:, None], -torch.inf)
        weights = self.backend.dropout(scores.softmax(-1), layer.modules.attention_dropout)
        attended = torch.einsum("ehd,hkd->ehk", weights @ padded, value_weight)
        if biases is not None:
            attended = attended + weights.sum(-1, keepdim=True) * biases[2]
        return attended.flatten(1)

    def _finish_layer(self, layer: CastLayer, attended: Tensor, residual: Tensor) -> Tensor:
        backend = self.backend
        modules = layer.modules
        update = backend.linear(attended, layer.attention_output)
        hidden = residual + backend.dropout(update, modules.attention_output_dropout)
        if modules.normalizes_first:
            return hidden + self._feed_forward(layer, modules.ffn_norm(hidden).to(layer.dtype))
        hidden = backend.normalize(hidden.to(layer.dtype), modules.attention_norm)
        return backend.normalize(hidden + self._feed_forward(layer, hidden), modules.ffn_norm)

    def _feed_forward(self, layer: CastLayer, inputs: Tensor) -> Tensor:
        activations = layer.modules.activation(self.backend.linear(inputs, layer.ffn_input))
        update = self.backend.linear(activations, layer.ffn_output)
        return self.backend.dropout(update, layer.modules.ffn_output_dropout)

    def _rotate(self, qkv: Tensor, rotary_embedding: RotaryEmbedding) -> Tensor:
        if rotary_embedding not in self._rotations:
            table = torch.cat(rotary_embedding(self.packing.positions), dim=1)
            table = self.backend.arrange_rows(table, self.packing, qkv.shape[2] * qkv.shape[3])
            cosines, sines = table[:, None, None].to(qkv.dtype).chunk(2, dim=-1)
            first_sines, second_sines = sines.chunk(2, dim=-1)
            self._rotations[rotary_embedding] = (cosines, torch.cat([-first_sines, second_sines], dim=-1))
        cosines, signed_sines = self._rotations[rotary_embedding]
        query_and_key, value = qkv.split([2, 1], dim=1)
        swapped_halves = query_and_key.roll(qkv.shape[-1] // 2, dims=-1)
        return torch.cat([torch.addcmul(query_and_key * cosines, swapped_halves, signed_sines), value], dim=1)
