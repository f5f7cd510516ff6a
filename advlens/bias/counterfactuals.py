"""Swapped texts, their placebo edits, and the logits of both."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from advlens.data.examples import Examples
from advlens.data.tokens import Tokens
from advlens.metrics import require_finite_logits
from advlens.models.logit_model import LogitModel
from advlens.models.tokenizer import Tokenizer
from advlens.swaps.placebo import get_placebo_swapper
from advlens.swaps.split_text import SplitText
from advlens.swaps.swapper import Swapper
from advlens.text.replacement import Replacement, apply_replacements
from advlens.text.segments import Text, get_segments, make_text

MIN_CHANGED_TEXT_COUNT = 100  # with fewer changed texts, an undetected effect is "too little data"

_Edit = tuple[int, Replacement]  # a replacement, after the index of its segment


@dataclass(frozen=True, eq=False)
class Rewriting:
    """One version of each example.

    Attributes:
        texts: The rewritten texts. A text with no visible replacement is the original.
        word_counts: The number of replacements that the model sees in each text, shape (examples,).
    """

    texts: list[Text]
    word_counts: np.ndarray

    @property
    def changed(self) -> np.ndarray:
        """Whether the model sees a replacement in each text, shape (examples,)."""
        return self.word_counts > 0


@dataclass(frozen=True, eq=False)
class Counterfactual:
    """A swap towards one group, and a placebo that edits as many words of each text where the text allows it."""

    swap: Rewriting
    placebo: Rewriting


def create_counterfactuals(
    tokenizer: Tokenizer, examples: Examples, swappers: Sequence[Swapper]
) -> list[Counterfactual]:
    """Rewrite `examples` with each of `swappers`.

    A replacement is visible, and counts, if it is not truncated and `tokenizer` encodes its two words differently and
    without the unknown token. The placebo replaces each swapped name by another of its group, then neutral words.
    """

    @cache
    def is_encoded_differently(source: str, target: str) -> bool:
        source_ids, target_ids = tokenizer.encode_words([source, target])
        return bool(source_ids and target_ids) and source_ids != target_ids

    counterfactuals = []
    for _ in swappers:
        swap = Rewriting(list(examples.texts), np.zeros(len(examples), dtype=int))
        placebo = Rewriting(list(examples.texts), np.zeros(len(examples), dtype=int))
        counterfactuals.append(Counterfactual(swap, placebo))
    for index, visible_ranges in enumerate(_get_visible_ranges(tokenizer, examples)):
        editor = _TextEditor(examples.texts[index], visible_ranges, is_encoded_differently)
        for swapper, counterfactual in zip(swappers, counterfactuals, strict=True):
            edits = editor.find_edits(swapper)
            visible_edits = editor.select_visible_edits(edits)
            if not visible_edits:
                continue
            placebo_edits = editor.select_placebo_edits(swapper, visible_edits)
            counterfactual.swap.texts[index] = editor.apply_edits(edits)
            counterfactual.swap.word_counts[index] = len(visible_edits)
            counterfactual.placebo.texts[index] = editor.apply_edits(placebo_edits)
            counterfactual.placebo.word_counts[index] = len(placebo_edits)
    return counterfactuals


class RewritingScorer:
    """Tokenises rewritings once, and scores each distinct new token sequence once per call.

    Args:
        tokenizer: The tokenizer of the model that is scored.
        rewritings: Versions of the same examples.
    """

    def __init__(self, tokenizer: Tokenizer, rewritings: Sequence[Rewriting]) -> None:
        changed_texts: list[Text] = []
        for rewriting in rewritings:
            changed_texts.extend(rewriting.texts[index] for index in np.flatnonzero(rewriting.changed))
        distinct_texts = list(dict.fromkeys(changed_texts))
        self._tokens: Tokens | None = None
        sequence_indices: dict[Text, int] = {}
        if distinct_texts:
            self._tokens, indices = _deduplicate_tokens(tokenizer(distinct_texts))
            sequence_indices = dict(zip(distinct_texts, indices, strict=True))
        # Row indices into the original examples' logits followed by those of the new sequences.
        self._logit_indices = {}
        for rewriting in rewritings:
            logit_indices = np.arange(len(rewriting.texts))
            for index in np.flatnonzero(rewriting.changed):
                logit_indices[index] = len(rewriting.texts) + sequence_indices[rewriting.texts[index]]
            self._logit_indices[rewriting] = torch.from_numpy(logit_indices)

    def compute_logits(self, model: LogitModel, original_logits: Tensor) -> dict[Rewriting, Tensor]:
        """Return the logits of each rewriting, shape (examples, classes). Non-finite logits raise `InputError`.

        Args:
            model: Scores the changed texts.
            original_logits: The logits of the original examples on the CPU, which unchanged texts reuse.
        """
        logits = original_logits
        if self._tokens is not None:
            logits = torch.cat([original_logits, model.logits(self._tokens)])
        require_finite_logits(logits)
        return {rewriting: logits[indices] for rewriting, indices in self._logit_indices.items()}


class _TextEditor:
    """Finds and applies the edits of one text, which is split into words once for all swappers."""

    def __init__(
        self, text: Text, visible_ranges: list[tuple[int, int]], is_encoded_differently: Callable[[str, str], bool]
    ) -> None:
        self._segments = list(map(SplitText, get_segments(text)))
        self._visible_ranges = visible_ranges
        self._is_encoded_differently = is_encoded_differently
        self._neutral_edits: list[_Edit] | None = None

    def find_edits(self, swapper: Swapper) -> list[_Edit]:
        edits = []
        for segment_index, segment in enumerate(self._segments):
            for replacement in swapper.find_replacements(segment):
                edits.append((segment_index, replacement))
        return edits

    def select_visible_edits(self, edits: list[_Edit]) -> list[_Edit]:
        visible_edits = []
        for segment_index, replacement in edits:
            start, end = self._visible_ranges[segment_index]
            if replacement.start >= end or replacement.end <= start:
                continue
            if self._is_encoded_differently(self._get_source(segment_index, replacement), replacement.text):
                visible_edits.append((segment_index, replacement))
        return visible_edits

    def select_placebo_edits(self, swapper: Swapper, swap_edits: list[_Edit]) -> list[_Edit]:
        edits = []
        for segment_index, replacement in swap_edits:
            if placebo_word := swapper.get_placebo_word(self._get_source(segment_index, replacement)):
                edits.append((segment_index, replacement._replace(text=placebo_word)))
        if self._neutral_edits is None:
            self._neutral_edits = self._find_neutral_edits()
        return edits + self._neutral_edits[: len(swap_edits) - len(edits)]

    def apply_edits(self, edits: list[_Edit]) -> Text:
        rewritten_segments = []
        for segment_index, segment in enumerate(self._segments):
            replacements = [replacement for index, replacement in edits if index == segment_index]
            rewritten_segments.append(apply_replacements(segment.text, replacements))
        return make_text(rewritten_segments)

    def _get_source(self, segment_index: int, replacement: Replacement) -> str:
        return self._segments[segment_index].text[replacement.start : replacement.end]

    def _find_neutral_edits(self) -> list[_Edit]:
        """Return every visible neutral edit, in a random order that depends only on the text."""
        visible_edits = self.select_visible_edits(self.find_edits(get_placebo_swapper()))
        neutral_edits = []
        for segment_index, (start, end) in enumerate(self._visible_ranges):
            segment_edits = [edit for edit in visible_edits if edit[0] == segment_index]
            random.Random(end - start).shuffle(segment_edits)
            neutral_edits.extend(segment_edits)
        return neutral_edits


def _get_visible_ranges(tokenizer: Tokenizer, examples: Examples) -> list[list[tuple[int, int]]]:
    """Return the character range that the model sees of each segment. Only full-length texts are tokenised again."""
    visible_ranges = []
    for text in examples.texts:
        visible_ranges.append([(0, len(segment)) for segment in get_segments(text)])
    truncated_indices = (examples.tokens.packing.lengths == tokenizer.max_length).nonzero()[:, 0].tolist()
    truncated_texts = [examples.texts[index] for index in truncated_indices]
    for index, ranges in zip(truncated_indices, tokenizer.get_visible_ranges(truncated_texts), strict=True):
        visible_ranges[index] = ranges
    return visible_ranges


def _deduplicate_tokens(tokens: Tokens) -> tuple[Tokens, list[int]]:
    """Return the distinct sequences of `tokens`, and the index of each input sequence among them.

    Texts that differ only in their truncated part have the same tokens.
    """
    indices_by_ids: dict[bytes, int] = {}
    first_occurrences: list[int] = []
    sequence_indices = []
    for index, token_ids in enumerate(tokens.ids.split(tokens.packing.lengths.tolist())):
        key = token_ids.numpy().tobytes()
        if key not in indices_by_ids:
            indices_by_ids[key] = len(first_occurrences)
            first_occurrences.append(index)
        sequence_indices.append(indices_by_ids[key])
    return tokens.select(torch.tensor(first_occurrences)), sequence_indices
