"""A caller's changes to the embeddings, kept aligned with their tokens when the texts are sorted into batches."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from advlens.data.tokens import Tokens, move_to_device
from advlens.errors import InputError, require
from advlens.models.base import TextModel

EmbeddingTransform = Callable[[Tensor], Tensor]
"""A change made to word embeddings, from (tokens, dim) to (tokens, dim)."""

Deltas = Sequence[Tensor] | Tensor
"""One perturbation of shape (tokens, dim) for each text, special tokens included, or their concatenation."""

_MAX_SINGLE_CALL_VALUES = 2**25  # 128 MB in float32


class LayerDeltas(list[Tensor]):
    """An attack's perturbation of each text, and the `layer` whose hidden states they perturb."""

    def __init__(self, deltas: Sequence[Tensor] = (), layer: int = 0) -> None:
        super().__init__(deltas)
        self.layer = layer


def split_deltas(model: TextModel, tokens: Tokens, deltas: Deltas) -> Sequence[Tensor]:
    """Return one tensor for each text of `tokens`. Raise `InputError` if a shape in `deltas` does not match."""
    if isinstance(deltas, LayerDeltas):
        require(
            deltas.layer == model.input_layer,
            f"deltas perturb layer {deltas.layer}, but this model's input is layer {model.input_layer}: "
            f"call `logits` of advlens.split_at_layer(model, {deltas.layer}, texts)",
        )
    lengths = tokens.packing.host_lengths.tolist()
    dim = model.table.shape[1]
    if isinstance(deltas, Tensor) and deltas.ndim == 2:
        expected_shape = (sum(lengths), dim)
        message = f"deltas has shape {tuple(deltas.shape)}, but the texts' embeddings have shape {expected_shape}"
        require(deltas.shape == expected_shape, message)
        return deltas.detach().split(lengths)
    require(len(deltas) == len(lengths), f"there are {len(lengths)} texts but {len(deltas)} deltas")
    text_deltas = []
    for index, (delta, length) in enumerate(zip(deltas, lengths, strict=True)):
        if not isinstance(delta, Tensor):
            raise InputError(f"deltas[{index}] must be a tensor, got {type(delta).__name__}")
        if delta.shape != (length, dim):
            raise InputError(
                f"deltas[{index}] has shape {tuple(delta.shape)}, but the embeddings of text {index} have shape "
                f"{(length, dim)}: pass the texts that were attacked, in the same order"
            )
        text_deltas.append(delta.detach())
    return text_deltas


def can_edit_in_batches(model: TextModel, tokens: Tokens, edit: EmbeddingTransform) -> bool:
    """Whether `tokens` are too many for one call of `edit`, and its result for a row depends on that row alone."""
    if len(tokens.ids) * model.table.shape[1] <= _MAX_SINGLE_CALL_VALUES:
        return False
    with model.frozen():
        embeddings = model.embed(tokens.select(model.split_batches(tokens)[0]).to(model.device))
        order = torch.randperm(len(embeddings), generator=torch.Generator().manual_seed(0))
        rows = move_to_device(order[: len(order) // 2 + 1], model.device)
        try:
            actual = edit(embeddings[rows])
            return torch.allclose(actual, edit(embeddings)[rows], rtol=1e-3, atol=1e-3 * float(actual.abs().mean()))
        except (RuntimeError, IndexError, ValueError):  # `edit` needs all rows. Any other cause raises again with them.
            return False


def convert_edit_to_deltas(
    model: TextModel, tokens: Tokens, edit: EmbeddingTransform, deltas: Sequence[Tensor] | None
) -> Sequence[Tensor]:
    """Call `edit` once, on the embeddings of `tokens` plus `deltas` in input order, and return each text's change."""
    batches = model.split_batches(tokens)
    _, rows = tokens.packing.select(torch.cat(batches))
    with model.frozen(), model.cache_weights():
        parts = []
        for indices in batches:
            parts += model.map_within_memory(lambda part, _: model.embed(part), tokens.select(indices))
        embeddings = torch.cat(parts)[move_to_device(rows.argsort(), model.device)]
        parts.clear()
        # A new tensor in both cases, because `edit` may write to its argument.
        inputs = embeddings.clone() if deltas is None else embeddings + torch.cat(tuple(deltas)).to(model.device)
        edited = edit(inputs)
        if not isinstance(edited, Tensor):
            raise InputError(f"edit must return a tensor, got {type(edited).__name__}")
        message = f"edit returned shape {tuple(edited.shape)} for embeddings of shape {tuple(embeddings.shape)}"
        require(edited.shape == embeddings.shape, message)
        return (edited - embeddings).split(tokens.packing.host_lengths.tolist())
