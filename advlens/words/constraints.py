"""The constraints that preserve an edited text's meaning and grammar."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import torch

from advlens.errors import require, require_minimum
from advlens.models.scorers import load_entailment_scorer, load_fluency_scorer, load_sentence_encoder
from advlens.text.english import (
    FUNCTION_WORDS,
    are_antonyms,
    get_analyses,
    have_same_inflection,
    is_negation,
    is_number_word,
)
from advlens.words.word_embeddings import load_word_embeddings

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_MAX_POLARITY_CHANGE = 0.1  # in cosine with the polarity axis; "good" and "bad" differ by 0.6
_MAX_FLUENCY_LOSS = 5.0  # nats, over the window
_MIN_ENTAILMENT_PROBABILITY = 0.7
_WORD_SEPARATOR = re.compile(r"[\s-]+")


def contains_negation_or_number(text: str) -> bool:
    """Return whether any word of `text`, or any part of a hyphenated word, is a negation or a number."""
    return any(is_negation(word) or is_number_word(word) for word in _WORD_SEPARATOR.split(text))


@dataclass(frozen=True)
class Constraints:
    """Constraints on edits. Negations, function words, numbers, links and handles are always protected.

    Args:
        similarity: The minimum cosine similarity of the original and the edited text, around each edit and overall.
        word_similarity: The minimum cosine similarity of a word and its substitute.
        antonyms: Allow antonyms, and substitutes with another sentiment polarity.
        grammar: Preserve part of speech and inflection, and correct "a" and "an".
        strict: Also require that each edit is fluent under `fluency_model` and entailed under `entailment_model`.
        window: The number of words on each side of an edit that the sentence-level constraints read.
        encoder: The sentence encoder for the similarities. It may be null if no constraint needs it.
        fluency_model: A causal language model.
        entailment_model: A classifier with an `entailment` class.
    """

    similarity: float | None = 0.85
    word_similarity: float | None = 0.65
    antonyms: bool = False
    grammar: bool = True
    strict: bool = False
    window: int = 15
    encoder: str | None = DEFAULT_ENCODER
    fluency_model: str = "distilbert/distilgpt2"
    entailment_model: str = "facebook/bart-large-mnli"

    def __post_init__(self) -> None:
        for option in ("similarity", "word_similarity"):
            value = getattr(self, option)
            if value is not None:
                require(0 < value <= 1, f"{option} must be in (0, 1] or null, got {value}")
                require(self.encoder, f"{option} is {value}, which needs an encoder: set it to null, or set encoder")
        require(self.antonyms or self.encoder, "antonyms is false, which needs an encoder: set antonyms or encoder")
        require_minimum("window", self.window, minimum=1)

    @property
    def has_sentence_constraints(self) -> bool:
        """Whether `check_windows` can reject an edit."""
        return self.similarity is not None or self.strict

    def load_models(self) -> None:
        """Load the models that these constraints use."""
        if self.encoder:
            load_sentence_encoder(self.encoder)
        if self.strict:
            load_fluency_scorer(self.fluency_model)
            load_entailment_scorer(self.entailment_model)

    def check_substitutions(self, pairs: Sequence[tuple[str, str]], are_misspellings: bool = False) -> list[bool]:
        """Apply the word-level constraints.

        Args:
            pairs: Each (word, substitute), in lower case.
            are_misspellings: The substitutes are misspellings, so they have no inflection and no similarity.

        Returns:
            Whether each substitution is allowed.
        """
        allowed = [self._check_lexical_rules(word, substitute, are_misspellings) for word, substitute in pairs]
        indices = [index for index, is_allowed in enumerate(allowed) if is_allowed]
        needs_embeddings = self.word_similarity is not None or not self.antonyms
        if are_misspellings or not needs_embeddings or not indices:
            return allowed
        word_embeddings = load_word_embeddings(self.encoder)
        similarities, polarity_changes = word_embeddings.compare_pairs([pairs[index] for index in indices])
        passed = similarities >= (self.word_similarity or -1)
        if not self.antonyms:
            passed &= polarity_changes <= _MAX_POLARITY_CHANGE
        for index, has_passed in zip(indices, passed.tolist(), strict=True):
            allowed[index] = has_passed
        return allowed

    def _check_lexical_rules(self, word: str, substitute: str, is_misspelling: bool) -> bool:
        if substitute == word or substitute in FUNCTION_WORDS:
            return False
        if is_misspelling:
            if is_negation(substitute) or is_number_word(substitute):
                return False
            # A misspelling that is another dictionary word changes the meaning.
            return not (self.grammar and get_analyses(substitute))
        if self.grammar and not have_same_inflection(word, substitute):
            return False
        if not self.antonyms and are_antonyms(word, substitute):
            return False
        return not contains_negation_or_number(substitute)

    def compute_similarities(self, pairs: list[tuple[str, str]]) -> list[float]:
        """Return the cosine similarity of each pair of texts under `encoder`."""
        distinct_texts = list(dict.fromkeys(chain.from_iterable(pairs)))
        text_indices = {text: index for index, text in enumerate(distinct_texts)}
        vectors = load_sentence_encoder(self.encoder).encode(distinct_texts)
        first_vectors = vectors[[text_indices[first] for first, _ in pairs]]
        second_vectors = vectors[[text_indices[second] for _, second in pairs]]
        return torch.linalg.vecdot(first_vectors, second_vectors).tolist()

    def check_windows(self, pairs: list[tuple[str, str]]) -> list[float | None]:
        """Apply the sentence-level constraints to each (original window, edited window).

        Returns:
            Each pair's similarity (1 if `similarity` is None), or None if a constraint rejects the edit.
        """
        similarities = dict.fromkeys(range(len(pairs)), 1.0)
        if self.similarity is not None:
            for index, similarity in enumerate(self.compute_similarities(pairs)):
                similarities[index] = similarity
                if similarity < self.similarity:
                    del similarities[index]
        if self.strict:
            for check_pairs in (self._check_fluency, self._check_entailment):
                indices = list(similarities)
                if not indices:
                    break
                for index, has_passed in zip(indices, check_pairs([pairs[index] for index in indices]), strict=True):
                    if not has_passed:
                        del similarities[index]
        return [similarities.get(index) for index in range(len(pairs))]

    def _check_fluency(self, pairs: list[tuple[str, str]]) -> list[bool]:
        log_probabilities = load_fluency_scorer(self.fluency_model)(list(chain.from_iterable(pairs))).view(-1, 2)
        return (log_probabilities[:, 0] - log_probabilities[:, 1] <= _MAX_FLUENCY_LOSS).tolist()

    def _check_entailment(self, pairs: list[tuple[str, str]]) -> list[bool]:
        return (load_entailment_scorer(self.entailment_model)(pairs) >= _MIN_ENTAILMENT_PROBABILITY).tolist()
