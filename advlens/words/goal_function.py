"""Scores, gradients and query budgets of the attacked model."""

import math
from collections.abc import Hashable, Iterable, Sequence
from itertools import batched
from typing import NamedTuple

import torch
from torch import Tensor

from advlens.attacks.gradients import compute_margin_gradient
from advlens.attacks.objectives import Margin
from advlens.models.classifier import Classifier
from advlens.text.segments import Text, get_segments, join_segments
from advlens.words.chunk_record import ChunkRecord
from advlens.words.scheduler import BatchRequest, SearchCoroutine
from advlens.words.token_cache import TokenCache

_CHARACTERS_PER_CALL = 2**20  # bounds memory and the time between saves; the model splits a call into batches


class Score(NamedTuple):
    """The model's response to one text. A higher score is better for the attack.

    Attributes:
        goal_probability: The probability of the target class, or of all wrong classes in an untargeted attack.
        success: Whether the prediction is such a class.
    """

    goal_probability: float
    success: bool


_UNSCORED = Score(0.0, False)


class TokenGradients(NamedTuple):
    """Gradients of the attack's margin with respect to the word embeddings of the attacked segment.

    Attributes:
        end_offsets: Where each token ends, in characters.
        gradients: Shape (token_count, embedding_dim), on the CPU.
    """

    end_offsets: list[int]
    gradients: Tensor


class GoalFunction:
    """Evaluates batches of (text, goal label) for one chunk of examples.

    Args:
        model: The attacked model.
        targeted: Whether a goal label is the class to reach, rather than the class to leave.
        record: Stores the logits, for resuming.
    """

    def __init__(self, model: Classifier, targeted: bool, record: ChunkRecord | None = None) -> None:
        self._record = record
        self.model = model
        self.targeted = targeted
        self._tokenize = model.tokenize
        self._word_vectors: dict[str, Tensor] = {}

    def cache_tokens(self, texts: Sequence[Text]) -> None:
        """Speed up the tokenisation of edited versions of `texts`."""
        self._tokenize = TokenCache(self.model.tokenizer, texts).tokenize  # type: ignore[assignment]

    def score_logits(self, logits: Tensor, goal_labels: Tensor) -> list[Score]:
        """Score CPU `logits`, shape (text_count, class_count), for `goal_labels`, shape (text_count,)."""
        is_goal_label = torch.zeros_like(logits, dtype=torch.bool).scatter_(1, goal_labels[:, None], True)
        probabilities = logits.double().softmax(1).masked_fill(is_goal_label != self.targeted, 0).sum(1)
        successes = Margin(goal_labels, self.targeted).is_successful(logits) | ~logits.isfinite().all(1)
        return list(map(Score, probabilities.nan_to_num(1.0).tolist(), successes.tolist()))

    def compute_scores(self, queries: list[tuple[Text, int]]) -> list[Score]:
        """Return the score of each (text, goal label)."""
        scores = []
        character_count = sum(len(join_segments(text)) for text, _ in queries)
        for batch in batched(queries, math.ceil(len(queries) * _CHARACTERS_PER_CALL / max(1, character_count))):
            texts, goal_labels = zip(*batch, strict=True)
            tokens = self._tokenize(texts)
            if self._record is None:
                logits = self.model.logits(tokens)
            else:
                logits = self._record.compute_logits(self.model, tokens)
            scores += self.score_logits(logits, torch.tensor(goal_labels))
        return scores

    def compute_gradients(self, queries: list[tuple[Text, int]]) -> list[TokenGradients]:
        """Return the token gradients of each (text, goal label)."""
        texts, labels = zip(*queries, strict=True)
        goal_labels = torch.tensor(labels)
        tokens = self._tokenize(texts)
        gradients: dict[int, Tensor] = {}
        for indices in self.model.split_batches(tokens):
            batch = tokens.select(indices)
            batch_gradients = compute_margin_gradient(self.model, batch, goal_labels[indices]).float().cpu()
            if self.targeted:
                batch_gradients = -batch_gradients
            gradients.update(zip(indices.tolist(), batch_gradients.split(batch.packing.lengths.tolist()), strict=True))

        responses = []
        for index, offsets in enumerate(self.model.tokenizer.get_token_offsets(texts)):
            segment_index = len(get_segments(texts[index])) - 1
            token_count = offsets.segment_indices.count(segment_index)
            start = offsets.segment_indices.index(segment_index) if token_count else 0
            end_offsets = [end for _, end in offsets.ranges[start : start + token_count]]
            responses.append(TokenGradients(end_offsets, gradients[index][start : start + token_count]))
        return responses

    def embed_words(self, words: list[str]) -> list[Tensor]:
        """Return each word's mean token embedding, shape (embedding_dim,); zero for an empty or unknown word."""
        new_words = [word for word in dict.fromkeys(words) if word not in self._word_vectors]
        if new_words:
            self._word_vectors |= dict.fromkeys(new_words, torch.zeros(self.model.table.shape[1]))
            self._word_vectors |= self.model.word_vectors(list(filter(None, new_words)))
        return [self._word_vectors[word] for word in words]


class QueryCache:
    """One example's queries. A query is one distinct text scored, or one distinct text differentiated.

    Args:
        goal_function: Evaluates the queries.
        goal_label: The example's goal label.
        original_input: The unedited model input, which is the first query.
        original_score: Its score.

    Attributes:
        max_queries: No query is made once `query_count` has reached this.
        requested_queries: The queries that have been requested since it was last reset, cached or not.
    """

    def __init__(
        self, goal_function: GoalFunction, goal_label: int, original_input: Text, original_score: Score
    ) -> None:
        self.goal_function = goal_function
        self.original_score = original_score
        self.max_queries: float = math.inf
        self.requested_queries: set[Hashable] = set()
        self._goal_label = goal_label
        self._scores = {original_input: original_score}
        self._differentiated_texts: set[Text] = set()

    @property
    def query_count(self) -> int:
        return len(self._scores) + len(self._differentiated_texts)

    @property
    def remaining_queries(self) -> float:
        return max(0, self.max_queries - self.query_count)

    def compute_scores(self, texts: Iterable[Text]) -> SearchCoroutine[list[Score]]:
        """Score `texts` in order. Those beyond the budget get a probability of 0 and no success."""
        texts = list(texts)
        new_texts = [text for text in dict.fromkeys(texts) if text not in self._scores]
        if len(new_texts) > self.remaining_queries:
            del new_texts[int(self.remaining_queries) :]
        queries = [(text, self._goal_label) for text in new_texts]
        scores = yield BatchRequest(self.goal_function.compute_scores, queries, low_priority=True)
        self._scores.update(zip(new_texts, scores, strict=True))
        self.requested_queries.update(filter(self._scores.__contains__, texts))
        return [self._scores.get(text, _UNSCORED) for text in texts]

    def compute_gradients(self, text: Text) -> SearchCoroutine[TokenGradients | None]:
        """Return the token gradients of `text`, or None if the budget is exhausted."""
        if text not in self._differentiated_texts and not self.remaining_queries:
            return None
        self._differentiated_texts.add(text)
        self.requested_queries.add((None, text))  # distinct from the key of its score
        queries = [(text, self._goal_label)]
        (gradients,) = yield BatchRequest(self.goal_function.compute_gradients, queries, low_priority=True)
        return gradients
