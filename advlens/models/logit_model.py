"""A model that gives one row of logits for each text. The gradient attack and the subspace study need no more."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from advlens.backends.precision import FLOAT16_GRADIENT_SCALE, MARGIN_TOLERANCES, scale_gradient
from advlens.data.tokens import Tokens, move_to_device
from advlens.distributed import map_all_shards
from advlens.models.base import TextModel
from advlens.models.edits import Deltas, EmbeddingTransform, can_edit_in_batches, convert_edit_to_deltas, split_deltas
from advlens.text.segments import Text

_GPU_BATCHES_PER_TRANSFER = 8  # scored before the host waits for their logits


class LogitModel(TextModel):
    float16_gradient_scale = FLOAT16_GRADIENT_SCALE
    _transform: EmbeddingTransform | None = None

    def compute_logits(self, embeddings: Tensor, tokens: Tokens) -> Tensor:
        """Run the model on word embeddings in its weights' dtype. Subclasses define this; callers use `forward`."""
        raise NotImplementedError

    def forward(self, embeddings: Tensor, tokens: Tokens) -> Tensor:
        """Return float32 logits, (texts, classes), from word embeddings, (tokens, dim).

        A frozen model computes in its compute dtype, and any other in that of the enclosing autocast.
        """
        embeddings = self._apply_transform(embeddings, tokens)
        if not self._is_frozen:
            return self.compute_logits(embeddings.to(self.weight_dtype), tokens).float()
        # Small gradients underflow in float16, so they are scaled up while they pass through the model.
        scale = self.float16_gradient_scale if self.get_compute_dtype() == torch.float16 else 1.0
        with self.autocast():
            logits = self.compute_logits(scale_gradient(embeddings, 1 / scale).to(self.weight_dtype), tokens)
        return scale_gradient(logits.float(), scale)

    @property
    def has_bypass(self) -> bool:
        """Whether the clean text also reaches the logits around `input_layer`, as through BART's decoder."""
        return False

    def convert_word_embeddings(self, embeddings: Tensor, tokens: Tokens) -> Tensor:
        """Return the input of `forward`, (tokens, dim), that follows from the word `embeddings` of `tokens`."""
        return embeddings

    def mark_editable(self, tokens: Tokens) -> Tokens:
        """Return `tokens`, a batch on the model's device, with `editable` true where an attack may move the input."""
        return tokens

    def _apply_transform(self, embeddings: Tensor, tokens: Tokens) -> Tensor:
        if self._transform is None:
            return embeddings
        return torch.where(tokens.editable[:, None], self._transform(embeddings), embeddings)

    def _embed_for_scoring(self, tokens: Tokens) -> Tensor:
        return self.embed(tokens)

    @contextmanager
    def transform_embeddings(self, transform: EmbeddingTransform | None) -> Iterator[None]:
        """Within this block, apply `transform` to the model's input, attacked or not, except at special tokens.

        It gets the rows in batches and in no fixed order, so it must treat every row alike.
        """
        previous = self._transform
        self._transform = transform or previous
        try:
            yield
        finally:
            self._transform = previous

    def get_margin_tolerance(self) -> float:
        """Return the logit margin below which a prediction is confirmed in float32, or 0 if none is."""
        if self.weight_dtype != torch.float32:
            return 0.0
        return MARGIN_TOLERANCES.get(self.get_compute_dtype(), 0.0)

    def score_batch(self, tokens: Tokens) -> Tensor:
        """Return float32 logits, (texts, classes), of one batch, on the model's device."""
        with self.frozen(), self.cache_weights():
            return self._confirm_logits(self._compute_batch_logits(tokens), tokens)

    def logits(
        self, texts: Sequence[Text] | Tokens, edit: EmbeddingTransform | None = None, *, deltas: Deltas | None = None
    ) -> Tensor:
        """Score any number of texts.

        Args:
            texts: Strings, pairs of strings, or tokens.
            edit: Gets the embeddings of all tokens in the order of `texts`, shape (tokens, dim), and returns new ones.
                Above 128 MB of embeddings, an `edit` that treats every row alike gets them in batches instead.
            deltas: Added to the embeddings, before `edit`: one tensor of shape (tokens, dim) for each text, as in
                `run_attack(...).deltas`, or their concatenation. Neither option changes special tokens.

        Returns:
            Float32 logits on the CPU, shape (texts, classes), in the order of `texts`.
        """
        tokens = self.tokenize(texts)
        text_deltas = None if deltas is None else split_deltas(self, tokens, deltas)
        if edit is not None and not can_edit_in_batches(self, tokens, edit):
            text_deltas = convert_edit_to_deltas(self, tokens, edit, text_deltas)
            edit = None

        def score_perturbed_batch(batch: Tokens, indices: Tensor) -> Tensor:
            assert text_deltas is not None
            delta = move_to_device(torch.cat([text_deltas[index] for index in indices.tolist()]), self.device)
            return self._confirm_logits(self._compute_batch_logits(batch, delta), batch, delta)

        if text_deltas is not None:
            with self.transform_embeddings(edit):
                return self.map_batches(score_perturbed_batch, tokens, "Scoring")

        def score_batches(batches: Sequence[Tensor]) -> Tensor:
            group = tokens.select(torch.cat(tuple(batches))).to(self.device)
            if len(batches) == 1:
                return self.score_batch(group).cpu()
            parts = []
            for indices in torch.arange(len(group)).split([len(batch) for batch in batches]):
                parts.append(self._compute_batch_logits(group.select(indices)))
            return self._confirm_logits(torch.cat(parts), group).cpu()

        batches = self.split_batches(tokens)
        groups = list(itertools.batched(batches, 1 if self.device.type == "cpu" else _GPU_BATCHES_PER_TRANSFER))
        with self.transform_embeddings(edit), self.frozen(), self.cache_weights():
            logits = torch.cat(map_all_shards(score_batches, groups, "Scoring"))
            return logits[torch.cat(batches).argsort()]

    def _compute_batch_logits(self, tokens: Tokens, delta: Tensor | None = None) -> Tensor:
        def score_slice(part: Tokens, indices: Tensor) -> Tensor:
            embeddings = self._embed_for_scoring(part)
            if delta is not None:
                _, rows = tokens.packing.select(indices)
                embeddings = torch.where(part.editable[:, None], embeddings + delta[rows], embeddings)
            return self(embeddings, part)

        return torch.cat(self.map_within_memory(score_slice, tokens))

    def _confirm_logits(self, logits: Tensor, tokens: Tokens, delta: Tensor | None = None) -> Tensor:
        """Compute again in float32 the rows whose prediction the reduced precision may have changed."""
        tolerance = self.get_margin_tolerance()
        if not tolerance:
            return logits
        largest, second_largest = logits.detach().topk(2).values.unbind(1)
        is_certain = (largest - second_largest > tolerance) & largest.isfinite()
        uncertain_indices = (~is_certain).cpu().nonzero()[:, 0]
        if not len(uncertain_indices):
            return logits
        if delta is not None:
            delta = delta[tokens.packing.select(uncertain_indices)[1]]
        with self.use_compute_dtype("float32"):
            confirmed = self._compute_batch_logits(tokens.select(uncertain_indices), delta)
        return logits.index_copy(0, uncertain_indices.to(logits.device), confirmed)
