"""A classifier from one layer's output on, whose input is that layer's hidden states."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from advlens.backends.precision import ComputeDtype
from advlens.data.tokens import Tokens, move_to_device
from advlens.errors import InputError, require
from advlens.models.classifier import Classifier
from advlens.models.families import get_padding_side
from advlens.models.forward_split import ForwardSplit, find_forward_split
from advlens.models.reference import create_sample_texts
from advlens.text.segments import Text

_SCALE_TEXT_COUNT = 16
_MAX_CACHE_BYTES = 2**30

_forward_splits: WeakKeyDictionary[Classifier, dict[int, ForwardSplit]] = WeakKeyDictionary()


def split_at_layer(
    model: Classifier, layer: int, texts: Sequence[Text] | Tokens, *, cache_states: bool = False
) -> Classifier:
    """Return `model` as a classifier whose input is the output of `layer`. It shares the weights and settings.

    Attacks, subspaces, `edit` and `deltas` then act on that layer's hidden states, special tokens included.

    Args:
        model: The classifier.
        layer: From 1 to `model.layer_count`. For 0, the word embeddings, the result is `model` itself.
        texts: The hidden states of at most 16 of them, under the present weights, set the scale of a relative ε.
        cache_states: Keep up to 1 GB of the hidden states of scored texts, so that scoring or attacking the same
            texts again runs only the layers above. The weights must not change afterwards.

    Raises:
        InputError: If `layer` is out of range, or the model cannot be run from it.
    """
    model.require_layer("layer", layer)
    if layer == 0:
        return model
    require(not model.input_layer, f"layer is {layer}, but the model is already split at layer {model.input_layer}")
    return UpperClassifier(model, int(layer), select_scale_texts(model.tokenize(texts)), cache_states)


def require_split(model: Classifier, option: str, layer: int) -> None:
    """Raise `InputError`, naming `option`, unless `model` can be run from `layer`."""
    model.require_layer(option, layer)
    try:
        if layer:
            _get_forward_split(model, layer)
    except InputError as error:
        raise InputError(f"{option} is {layer}, but {error}") from error


def select_scale_texts(tokens: Tokens) -> Tokens:
    """Return at most 16 texts at evenly spaced quantiles of length. The order of `tokens` does not matter."""
    if len(tokens) <= _SCALE_TEXT_COUNT:
        return tokens
    packing = tokens.packing
    checksums = packing.sum(tokens.ids * (packing.positions + 1)).cpu()
    order = checksums.argsort(stable=True)
    order = order[packing.host_lengths[order].argsort(stable=True)]
    return tokens.select(order[(2 * torch.arange(_SCALE_TEXT_COUNT) + 1) * len(order) // (2 * _SCALE_TEXT_COUNT)])


def _get_forward_split(model: Classifier, layer: int) -> ForwardSplit | None:
    """Return the split of the model's own `forward`, or None while the packed encoder runs the model."""
    if model.encoder is not None and model.encoder.is_usable():
        return None
    splits = _forward_splits.setdefault(model, {})
    if layer not in splits:
        tokens = model.tokenize(create_sample_texts(model.tokenizer)).to(model.device)
        allows_padding = model.allows_padding and get_padding_side(model.hf) == "right"
        with model.isolate_check():
            embeddings = model.embed(tokens).to(model.weight_dtype)
            use_type_ids = model.tokenizer.use_type_ids
            splits[layer] = find_forward_split(model.hf, embeddings, tokens, use_type_ids, allows_padding, layer)
    return splits[layer]


class UpperClassifier(Classifier):
    """The result of `split_at_layer`: `embed` runs the layers up to `input_layer`, and `forward` those above it.

    Attributes:
        source: The whole classifier, which holds the weights, the compute dtype and the frozen state.
    """

    def __init__(self, source: Classifier, layer: int, scale_tokens: Tokens, cache_states: bool) -> None:
        nn.Module.__init__(self)  # `source` is verified already
        self.source = source
        self.input_layer = layer
        self.hf = source.hf
        self.tokenizer = source.tokenizer
        self.encoder = source.encoder
        self.trained = source.trained
        self.training = source.training
        self.allows_padding = source.allows_padding
        self.layer_count = source.layer_count
        self._splitters = source._splitters
        self._cached_states: dict[tuple[object, ...], Tensor] = {}
        self._free_cache_bytes = _MAX_CACHE_BYTES if cache_states else 0
        self._scale_states = self._compute_scale_states(scale_tokens)

    @property
    def compute_dtype(self) -> ComputeDtype:
        return self.source.compute_dtype

    @compute_dtype.setter
    def compute_dtype(self, compute_dtype: ComputeDtype) -> None:
        self.source.compute_dtype = compute_dtype

    @property
    def batch_tokens(self) -> int | None:
        return self.source.batch_tokens

    @batch_tokens.setter
    def batch_tokens(self, batch_tokens: int | None) -> None:
        self.source.batch_tokens = batch_tokens

    @property
    def _is_frozen(self) -> bool:  # type: ignore[override]
        return self.source._is_frozen

    def frozen(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return self.source.frozen()

    @property
    def table(self) -> Tensor:
        """The hidden states that set the scale of a relative ε, shape (rows, width). Token ids do not index them."""
        return self._scale_states.to(self.device)

    @property
    def has_bypass(self) -> bool:
        split = _get_forward_split(self.source, self.input_layer)
        return split is not None and split.has_bypass

    def word_vectors(self, words: Sequence[str]) -> dict[str, Tensor]:
        raise InputError(f"layer {self.input_layer} has no word vectors: use the model before `split_at_layer`")

    def find_nearest_tokens(self, embeddings: Tensor) -> Tensor:
        raise InputError(f"layer {self.input_layer} has no nearest tokens: use the model before `split_at_layer`")

    def embed(self, tokens: Tokens) -> Tensor:
        """Return the layer's hidden states, (tokens, width), in float32. Gradients reach the layers below."""
        if self._cached_states and self._is_frozen:
            states = self._cached_states.get(self._create_key(tokens))
            if states is not None:
                return move_to_device(states, self.device).clone()  # the caller may write to it
        return self.convert_word_embeddings(self.source.embed(tokens), tokens)

    def convert_word_embeddings(self, embeddings: Tensor, tokens: Tokens) -> Tensor:
        split = _get_forward_split(self.source, self.input_layer)
        if split is None:
            return self.source.encode_layers(embeddings, tokens, [self.input_layer])[0]
        with self._select_precision():
            return split.encode(embeddings.to(self.weight_dtype), tokens).float()

    def compute_logits(self, embeddings: Tensor, tokens: Tokens) -> Tensor:
        split = _get_forward_split(self.source, self.input_layer)
        if split is None:
            assert self.encoder is not None
            return self.encoder.classify(embeddings, tokens, self.input_layer)
        # A recomputation in the backward pass would run without the hook that substitutes the hidden states.
        is_checkpointed = self.hf.training and any(
            getattr(module, "gradient_checkpointing", False) for module in self.hf.modules()
        )
        require(not is_checkpointed, f"training at layer {self.input_layer} needs gradient checkpointing to be off")
        return split.classify(embeddings, self.source.embed(tokens).to(self.weight_dtype), tokens)

    def mark_editable(self, tokens: Tokens) -> Tokens:
        """Mark every token, because special ones carry the prediction. In the last layer, mark those the head reads."""
        if self.input_layer < self.layer_count:
            return replace(tokens, editable=torch.ones_like(tokens.editable))
        with self.frozen(), torch.enable_grad():
            rows = torch.arange(len(tokens.ids), device=self.device) % len(self.table)
            states = self.table[rows].requires_grad_()
            logits = self.compute_logits(states.to(self.weight_dtype), tokens)
            (gradient,) = torch.autograd.grad((logits[:, 1:] - logits[:, :1]).sum(), states)
        is_read = (gradient != 0).any(1)
        is_saturated = tokens.packing.sum(is_read.int()) == 0
        return replace(tokens, editable=is_read | is_saturated[tokens.packing.example_indices])

    def map_within_memory[Output](self, function: Callable[[Tokens, Tensor], Output], batch: Tokens) -> list[Output]:
        return super().map_within_memory(lambda part, indices: function(self.mark_editable(part), indices), batch)

    def _apply_transform(self, embeddings: Tensor, tokens: Tokens) -> Tensor:
        return embeddings if self._transform is None else self._transform(embeddings)

    def _embed_for_scoring(self, tokens: Tokens) -> Tensor:
        states = self.embed(tokens)
        if states.nbytes <= self._free_cache_bytes and (key := self._create_key(tokens)) not in self._cached_states:
            self._cached_states[key] = states.to("cpu", copy=True)
            self._free_cache_bytes -= states.nbytes
        return states

    def _create_key(self, tokens: Tokens) -> tuple[object, ...]:
        """A key is a whole batch, so that a hit has the same bits as a miss, whichever rank scored a text before."""
        contents = (tokens.ids, tokens.type_ids, tokens.packing.host_lengths)
        return self.get_compute_dtype(), *(values.cpu().numpy().tobytes() for values in contents)

    def _compute_scale_states(self, tokens: Tokens) -> Tensor:
        """Every process computes these alone, from the same texts."""
        parts = []
        with self.frozen(), self.cache_weights():
            for indices in self.split_batches(tokens):
                parts += self.source.map_within_memory(
                    lambda part, _: self._embed_for_scoring(part), tokens.select(indices)
                )
        return torch.cat(parts)
