"""The interface of search methods, and the context through which they reach the model and the constraints."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from advlens.errors import require, require_minimum
from advlens.words.attacked_text import AttackedText, Edit
from advlens.words.candidates import CandidateSource
from advlens.words.constraints import Constraints
from advlens.words.goal_function import QueryCache, Score
from advlens.words.scheduler import BatchRequest, SearchCoroutine

Ranking = Literal["deletion", "unknown", "pwws", "gradient", "random"]
_CONSTRAINT_BATCH_SIZE = 3


class SearchResult(NamedTuple):
    """A version of the attacked `text`, and its `score`."""

    text: AttackedText
    score: Score


class SpanGradients(NamedTuple):
    """Gradients of the attack's margin with respect to the word embeddings, by span. Both are on the CPU.

    Attributes:
        sums: The sum over each span's tokens, shape (span_count, embedding_dim).
        norms: The mean L1 norm over each span's tokens, shape (span_count,).
    """

    sums: Tensor
    norms: Tensor


class SearchContext:
    """The candidates, constraints, scores, gradients and budgets of one search on one text.

    Methods that return a `SearchCoroutine` are called with `yield from`, which batches them across texts.

    Args:
        text: The unedited text.
        queries: Scores its versions, within the query budget.
        source: Gives the edits that the word-level constraints allow.
        constraints: Checks edits in their sentence.

    Attributes:
        original: The unedited text and its score.
        ranking: The recipe's `ranking`, which `rank_spans` applies.
        max_changed_words: The word budget, as a count.
    """

    def __init__(
        self,
        text: AttackedText,
        queries: QueryCache,
        source: CandidateSource,
        constraints: Constraints,
        ranking: Ranking,
        max_changed_words: int,
    ) -> None:
        self.original = SearchResult(text, queries.original_score)
        self.ranking = ranking
        self.max_changed_words = max_changed_words
        self._queries = queries
        self._source = source
        self._constraints = constraints
        self._checked_texts: set[AttackedText] = set()

    @property
    def remaining_queries(self) -> float:
        """The number of queries left in the budget, or infinity."""
        return self._queries.remaining_queries

    @property
    def has_contextual_candidates(self) -> bool:
        """Whether a span's candidates depend on the words around it, and hence on earlier edits."""
        return self._source.transformation.context > 0

    @property
    def unknown_token(self) -> str:
        """The model's unknown token, or "" if it has none."""
        return self._queries.goal_function.model.tokenizer.pretrained.unk_token or ""

    def propose_edits(
        self, text: AttackedText, span_indices: Iterable[int] | None = None
    ) -> SearchCoroutine[list[Edit]]:
        """Return the edits of `text` that the word-level constraints and the word budget allow. It costs no query.

        Args:
            text: The version to edit.
            span_indices: The spans to edit. The default is all.
        """
        if text.changed_word_count >= self.max_changed_words:
            return []
        if span_indices is None:
            span_indices = range(len(text.spans))
        indices = [index for index in span_indices if not text.is_edited(index)]
        spans = [text.get_span_context(index, self._source.transformation.context) for index in indices]
        candidates = yield BatchRequest(self._source.get_candidates, spans)
        edits = []
        for span_index, span_candidates in zip(indices, candidates, strict=True):
            for new_text, word_count in span_candidates:
                edits.append(Edit(span_index, new_text, word_count))
        return self.filter_edits(text, edits)

    def filter_edits(self, text: AttackedText, edits: Iterable[Edit]) -> list[Edit]:
        """Return those of `edits` whose span is unedited in `text` and that fit in the word budget."""
        remaining_words = self.max_changed_words - text.changed_word_count
        return [edit for edit in edits if edit.word_count <= remaining_words and not text.is_edited(edit.span_index)]

    def compute_scores(self, texts: Iterable[AttackedText]) -> SearchCoroutine[list[Score]]:
        """Score `texts`, for one query per new text. Those beyond the budget get a probability of 0."""
        return self._queries.compute_scores(map(AttackedText.render_model_input, texts))

    def compute_masked_scores(
        self, text: AttackedText, span_groups: Iterable[Sequence[int]], placeholder: str = ""
    ) -> SearchCoroutine[list[Score]]:
        """Score `text` once for each group of span indices, with `placeholder` instead of the group's spans."""
        return self._queries.compute_scores(text.render_masked_input(group, placeholder) for group in span_groups)

    def compute_gradients(self, text: AttackedText) -> SearchCoroutine[SpanGradients | None]:
        """Return the gradients of the spans of `text`, for one query, or None if the budget is exhausted."""
        tokens = yield from self._queries.compute_gradients(text.render_model_input())
        if tokens is None:
            return None
        offsets = text.get_span_offsets()
        span_ends = [end for _, end in offsets]
        token_indices = []
        token_spans = []
        for token_index, token_end in enumerate(tokens.end_offsets):
            span_index = bisect_left(span_ends, token_end)
            if span_index < len(offsets) and offsets[span_index][0] < token_end:
                token_indices.append(token_index)
                token_spans.append(span_index)
        gradients = tokens.gradients[token_indices]
        span_indices = torch.tensor(token_spans, dtype=torch.int64)
        sums = gradients.new_zeros(len(offsets), gradients.shape[1]).index_add_(0, span_indices, gradients)
        norms = gradients.new_zeros(len(offsets)).index_add_(0, span_indices, gradients.abs().sum(1))
        return SpanGradients(sums, norms / span_indices.bincount(minlength=len(offsets)).clamp(min=1))

    def estimate_gains(self, text: AttackedText, edits: Sequence[Edit]) -> SearchCoroutine[list[float]]:
        """Return each edit's first-order gain in the attack's margin, in logits: gradient · (new − old embedding).

        A word's embedding is the mean over its tokens. It costs one query; without one, all gains are 0.
        """
        gradients = None
        if edits:
            gradients = yield from self.compute_gradients(text)
        if gradients is None:
            return [0.0] * len(edits)
        old_words = [text.get_word(edit.span_index) for edit in edits]
        new_words = [edit.text for edit in edits]
        vectors = yield BatchRequest(self._queries.goal_function.embed_words, old_words + new_words)
        old_vectors, new_vectors = torch.stack(vectors).chunk(2)
        span_indices = [edit.span_index for edit in edits]
        return torch.linalg.vecdot(gradients.sums[span_indices], new_vectors - old_vectors).tolist()

    def select_best(
        self, texts: Iterable[AttackedText], count: int = 1, baseline: Score | None = None
    ) -> SearchCoroutine[list[SearchResult]]:
        """Score `texts`, and return the best whose last edits satisfy the sentence-level constraints.

        Those constraints cost more than a query, so they are applied only to texts that would be returned.

        Args:
            texts: Edited versions, from `apply_edit`.
            count: The maximum number of results.
            baseline: Return only successes, and texts with a higher goal probability than this score.

        Returns:
            Successes by descending similarity, then other texts by descending goal probability.
        """
        require_minimum("count", count, minimum=1)
        distinct_texts = {text.render_model_input(): text for text in texts if text.edits}
        scores = yield from self._queries.compute_scores(distinct_texts)
        minimum_probability = 0.0 if baseline is None else baseline.goal_probability
        successes = []
        improvements = []
        for text, score in zip(distinct_texts.values(), scores, strict=True):
            if score.success:
                successes.append(SearchResult(text, score))
            elif score.goal_probability > minimum_probability:
                improvements.append(SearchResult(text, score))
        for results in (successes, improvements):
            results.sort(key=lambda result: (result.score, result.text.edits[-1].text), reverse=True)
        if not self._constraints.has_sentence_constraints:
            return (successes + improvements)[:count]

        selected = yield from self._check_results(successes)
        selected.sort(key=lambda entry: entry[0], reverse=True)
        for group in (improvements[:count], *batched(improvements[count:], _CONSTRAINT_BATCH_SIZE)):
            if len(selected) >= count:
                break
            selected += yield from self._check_results(group)
        best_results = [result for _, result in selected[:count]]
        self._checked_texts.update(result.text for result in best_results)
        return best_results

    def check_last_edit(self, text: AttackedText) -> SearchCoroutine[bool]:
        """Return whether the last edit of `text` satisfies the sentence-level constraints. It costs no query."""
        if not self._constraints.has_sentence_constraints:
            return True
        (similarity,) = yield BatchRequest(self._constraints.check_windows, [self._render_windows(text)])
        if similarity is not None:
            self._checked_texts.add(text)
        return similarity is not None

    def verify_result(self, result: SearchResult) -> SearchCoroutine[SearchResult]:
        """Enforce the word budget and the sentence-level constraints on edits that bypassed `select_best`.

        `Recipe` calls this on what a search returns. It returns `original` if a constraint rejects an edit.
        """
        require(isinstance(result, SearchResult), f"a search must return a SearchResult, got {result!r:.80}")
        text = result.text
        require(
            text.changed_word_count <= self.max_changed_words,
            f"the search changed {text.changed_word_count} words, but max_word_fraction allows "
            f"{self.max_changed_words}: pass its edits through SearchContext.filter_edits",
        )
        if not self._constraints.has_sentence_constraints:
            return result
        windows = []
        while text.parent is not None:
            if text not in self._checked_texts:
                windows.append(self._render_windows(text))
            text = text.parent
        similarities = yield BatchRequest(self._constraints.check_windows, windows)
        return self.original if None in similarities else result

    def _render_windows(self, text: AttackedText) -> tuple[str, str]:
        span_index = text.edits[-1].span_index
        window_size = self._constraints.window
        return self.original.text.render_window(span_index, window_size), text.render_window(span_index, window_size)

    def _check_results(self, results: Sequence[SearchResult]) -> SearchCoroutine[list[tuple[float, SearchResult]]]:
        """Return (similarity, result) for each result whose last edit is allowed."""
        windows = [self._render_windows(result.text) for result in results]
        similarities = yield BatchRequest(self._constraints.check_windows, windows)
        return [entry for entry in zip(similarities, results, strict=True) if entry[0] is not None]


class SearchMethod(ABC):
    """Chooses which edits to evaluate. One instance searches many texts concurrently, so keep state in locals."""

    @abstractmethod
    def search(self, text: AttackedText, context: SearchContext) -> SearchCoroutine[SearchResult]:
        """Search for an adversarial version of `text`.

        Args:
            text: The unedited text, which the model classifies correctly.
            context: Provides edits, scores and gradients, through `yield from`.

        Returns:
            A success, or else the version with the highest score, which may be `context.original`.
        """
