"""A decoder's prompts as victims of the gradient attack.

The perturbation has one row per prompt, which concatenates all its perturbed embeddings. An L2 step is therefore
divided among the tokens in proportion to their gradients.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn

from advlens.data.tokens import Packing, Tokens, move_to_device
from advlens.models.causal import LanguageModel, PrefixCache
from advlens.models.input_embeddings import get_embedding_scale


@dataclass(frozen=True, eq=False)
class PromptVictim(ABC):
    """Next-token logits as a function of a perturbation of shape (prompts, embedding_count * embedding_dim)."""

    model: LanguageModel
    tokens: Tokens  # on the model's device

    @property
    @abstractmethod
    def embedding_count(self) -> int:
        """The number of embeddings in each row of the perturbation."""

    @abstractmethod
    def compute_token_deltas(self, delta: Tensor) -> Tensor:
        """Return the perturbation of each token of the prompts, shape (tokens, embedding_dim)."""

    @abstractmethod
    def select(self, example_indices: Tensor) -> Self:
        """Return the victim of these prompts."""

    @cached_property
    def clean_embeddings(self) -> Tensor:
        """Float32, shape (tokens, embedding_dim)."""
        return self.model.embed(self.tokens).detach()

    @cached_property
    def packing(self) -> Packing:
        return Packing(torch.ones(len(self.tokens), dtype=torch.int64)).to(self.tokens.ids.device)

    @cached_property
    def editable(self) -> Tensor:
        return self.packing.lengths.bool()

    @property
    def inputs(self) -> Tensor:
        """The zero perturbation. It takes no memory."""
        row_size = self.embedding_count * self.clean_embeddings.shape[1]
        return self.clean_embeddings.new_zeros(()).expand(len(self.tokens), row_size)

    def __call__(self, delta: Tensor) -> Tensor:
        return self.model(self.clean_embeddings + self.compute_token_deltas(delta), self.tokens)

    def detach(self) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class PositionVictim(PromptVictim):
    """Each occurrence of a token is perturbed independently."""

    perturbed_mask: Tensor  # (tokens,)
    padded_length: int  # of the original batch, so that `select` keeps the perturbation's row size

    @property
    def embedding_count(self) -> int:
        return self.padded_length

    def compute_token_deltas(self, delta: Tensor) -> Tensor:
        padded_deltas = delta.unflatten(1, (self.padded_length, -1))
        return self.tokens.packing.unpad(padded_deltas) * self.perturbed_mask[:, None]

    def select(self, example_indices: Tensor) -> Self:
        _, token_indices = self.tokens.packing.select(example_indices)
        tokens = self.tokens.select(example_indices)
        return replace(self, tokens=tokens, perturbed_mask=self.perturbed_mask[token_indices])


@dataclass(frozen=True, eq=False)
class LastTokenVictim(PromptVictim):
    """Only the last token of each prompt is perturbed, by the prompt's `scales` entry times the perturbation."""

    prefix_cache: PrefixCache | None
    scales: Tensor  # (prompts,)

    @classmethod
    def create(cls, model: LanguageModel, tokens: Tokens) -> Self:
        """Cache the prefixes of `tokens`, if the model can resume from them, and set every scale to 1."""
        return cls(model, tokens, model.create_prefix_cache(tokens), torch.ones(len(tokens), device=model.device))

    @property
    def embedding_count(self) -> int:
        return 1

    @cached_property
    def last_token_indices(self) -> Tensor:
        return self.tokens.packing.lengths.cumsum(0) - 1

    @cached_property
    def last_embeddings(self) -> Tensor:
        """Float32, shape (prompts, embedding_dim)."""
        return self.clean_embeddings[self.last_token_indices]

    def compute_token_deltas(self, delta: Tensor) -> Tensor:
        scaled_delta = delta * self.scales[:, None]
        return torch.zeros_like(self.clean_embeddings).index_add(0, self.last_token_indices, scaled_delta)

    def __call__(self, delta: Tensor) -> Tensor:
        if self.prefix_cache is None:
            return super().__call__(delta)
        return self.prefix_cache.compute_logits(self.last_embeddings + delta * self.scales[:, None])

    def select(self, example_indices: Tensor) -> Self:
        prefix_cache = self.prefix_cache
        if prefix_cache is not None:
            prefix_cache = prefix_cache.select(example_indices)
        scales = self.scales[move_to_device(example_indices, self.scales.device)]
        return replace(self, tokens=self.tokens.select(example_indices), prefix_cache=prefix_cache, scales=scales)


@dataclass(frozen=True, eq=False)
class TableVictim(PromptVictim):
    """Rows of the embedding matrix are perturbed, for one prompt. The model's weights are not modified."""

    perturbed_ids: Tensor  # (embedding_count,) sorted token ids

    @property
    def embedding_count(self) -> int:
        return len(self.perturbed_ids)

    @cached_property
    def _row_indices(self) -> Tensor:
        """For each token of the prompt, its index in `perturbed_ids`. It is arbitrary for the other tokens."""
        return torch.searchsorted(self.perturbed_ids, self.tokens.ids.long()).clamp_max(self.embedding_count - 1)

    @cached_property
    def _perturbed_mask(self) -> Tensor:
        return self.perturbed_ids[self._row_indices] == self.tokens.ids

    @cached_property
    def _embedding_scale(self) -> float:
        return get_embedding_scale(self.model.hf)

    def compute_token_deltas(self, delta: Tensor) -> Tensor:
        return delta.view(self.embedding_count, -1).index_select(0, self._row_indices) * self._perturbed_mask[:, None]

    def compute_logits(self, input_delta: Tensor, output_delta: Tensor) -> Tensor:
        """Return the logits with `input_delta` added to the embedding lookup and `output_delta` to a tied head."""
        if not self.model.has_tied_embeddings:
            return super().__call__(input_delta)

        def add_output_delta(_: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
            with torch.autocast(logits.device.type, enabled=False):
                logit_deltas = inputs[0].float() @ output_delta.view(self.embedding_count, -1).T
            # The perturbation is in the units of the scaled embeddings, and the head uses the unscaled weight.
            return logits.index_add(-1, self.perturbed_ids, logit_deltas / self._embedding_scale)

        with self.model.head.register_forward_hook(add_output_delta):
            return super().__call__(input_delta)

    def __call__(self, delta: Tensor) -> Tensor:
        return self.compute_logits(delta, delta)

    def select(self, example_indices: Tensor) -> Self:
        return self  # the attack ends when the only prompt leaves the batch
