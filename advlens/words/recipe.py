"""A word attack composed of a transformation, constraints and a search method."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable
from copy import copy
from dataclasses import asdict, replace
from typing import Any, NamedTuple, get_args

from torch import Tensor

from advlens.data.examples import Examples
from advlens.errors import NotApplicable, require, require_choice, require_minimum
from advlens.io.renamed_options import append_upgrade_step
from advlens.models.classifier import Classifier
from advlens.text.english import get_analyses, is_protected_word
from advlens.text.segments import Text, get_segments
from advlens.words.attacked_text import AttackedText, crop_text
from advlens.words.base import WordAttack, WordAttackResult
from advlens.words.candidates import CandidateSource
from advlens.words.constraints import Constraints
from advlens.words.goal_function import GoalFunction, QueryCache
from advlens.words.scheduler import BatchRequest, SearchCoroutine, run_batched_searches
from advlens.words.search.base import Ranking, SearchContext, SearchMethod
from advlens.words.search.greedy import GreedySearch
from advlens.words.settings import describe_component
from advlens.words.transformations.base import Transformation

_FULL_BATCH_TOKENS = 2**16  # enough to fill a GPU; the same on every device, so that an attack resumes on another
_LANGUAGE_SAMPLE_TEXTS = 100
_LANGUAGE_SAMPLE_CHARACTERS = 500  # of each text
_MIN_LANGUAGE_SAMPLE_WORDS = 100
_MIN_ENGLISH_FRACTION = 0.4
_LANGUAGE_SAMPLE_WORD = re.compile(r"[^\W\d_]{3,}")


class _SieveResult(NamedTuple):
    result: WordAttackResult
    rank_key: tuple[bool, float, float]  # success, similarity, goal probability
    requested_queries: set[Hashable]


class Recipe(WordAttack):
    """Edit words until the prediction changes, in many texts at once.

    Args:
        candidates: The transformation that proposes edits.
        ranking: The order in which the default search visits words.
        constraints: The constraints that preserve meaning and grammar.
        max_word_fraction: The maximum fraction of a text's words that change. One word is always allowed.
        max_queries: The maximum number of model queries for one text. Ranking uses at most half of them.
        target: The name of the class to reach, in any case. By default, any wrong class is a success.
        name: The attack's name in the report.
        search: The search method. The default is `advlens.words.GreedySearch`.
    """

    def __init__(
        self,
        candidates: Transformation,
        ranking: Ranking = "deletion",
        constraints: Constraints = Constraints(),  # noqa: B008 (immutable)
        max_word_fraction: float = 0.3,
        max_queries: int | None = None,
        target: str | int | None = None,
        name: str = "word attack",
        search: SearchMethod | None = None,
        **unknown_options: Any,
    ) -> None:
        require(not unknown_options, append_upgrade_step(f"Recipe has no option {', '.join(unknown_options)}"))
        require_choice("ranking", ranking, get_args(Ranking))
        require(0 < max_word_fraction <= 1, f"max_word_fraction must be in (0, 1], got {max_word_fraction}")
        if max_queries is not None:
            require_minimum("max_queries", max_queries, minimum=2)
        self.candidates = candidates
        self.ranking = ranking
        self.constraints = constraints
        self.max_word_fraction = max_word_fraction
        self.max_queries = max_queries
        self.target = None if target is None else str(target)
        self.name = name
        self.search = search or GreedySearch()
        self._sources = [CandidateSource(name, sieve, constraints) for name, sieve in candidates.get_sieves().items()]
        self._shared_results: dict[tuple[Text, int, CandidateSource], _SieveResult] | None = None

    def get_settings(self) -> dict[str, Any]:
        settings = super().get_settings()
        settings["constraints"] = asdict(self.constraints)
        settings["search"] = None if type(self.search) is GreedySearch else describe_component(self.search)
        return settings

    def check(self, model: Classifier) -> None:
        super().check(model)
        self.candidates.load_resources()
        self.constraints.load_models()

    def check_examples(self, examples: Examples) -> None:
        """Raise `NotApplicable` if the grammar constraint would reject nearly every edit, for lack of English."""
        if not self.constraints.grammar or any(source.transformation.misspells for source in self._sources):
            return
        words = []
        for text in examples.texts[:: math.ceil(len(examples) / _LANGUAGE_SAMPLE_TEXTS)]:
            words += _LANGUAGE_SAMPLE_WORD.findall(get_segments(text)[-1][:_LANGUAGE_SAMPLE_CHARACTERS].lower())
        english_count = sum(bool(get_analyses(word)) or is_protected_word(word) for word in words)
        if len(words) >= _MIN_LANGUAGE_SAMPLE_WORDS and english_count < _MIN_ENGLISH_FRACTION * len(words):
            raise NotApplicable(
                f"only {english_count / len(words):.0%} of the texts' words are in the English dictionary that "
                f"{self.name} relies on: use configs/attack/deepwordbug.yaml, or set the recipe's "
                "constraints.grammar to false and give it candidates and an encoder for their language"
            )

    def create_ablations(self) -> list[Recipe]:
        """Return this recipe, each sieve alone, and each left out. They share results, so use them on one model."""
        sources_by_name = {self.name: self._sources}
        if len(self._sources) > 1:
            for source in self._sources:
                sources_by_name[f"{self.name}, only {source.name}"] = [source]
            for source in self._sources:
                other_sources = [other for other in self._sources if other is not source]
                sources_by_name[f"{self.name}, no {source.name}"] = other_sources
        # Under a query budget, a sieve's search depends on the other sieves.
        shared_results: dict | None = {} if self.max_queries is None else None
        ablations = []
        for name, sources in sources_by_name.items():
            ablation = copy(self)
            ablation.name = name
            ablation._sources = sources
            ablation._shared_results = shared_results
            ablations.append(ablation)
        return ablations

    def search_examples(
        self, goal_function: GoalFunction, examples: Examples, logits: Tensor, goal_labels: Tensor
    ) -> list[WordAttackResult]:
        visible_ranges = goal_function.model.tokenizer.get_visible_ranges(examples.texts)
        cropped_texts = list(map(crop_text, examples.texts, visible_ranges))
        special_spans = self.candidates.find_special_spans([cropped.segment for cropped in cropped_texts])
        scores = goal_function.score_logits(logits, goal_labels)
        model_inputs = []
        searches = []
        for index, (original, label) in enumerate(zip(examples.texts, examples.labels.tolist(), strict=True)):
            text = AttackedText.create(cropped_texts[index], special_spans[index], self.constraints.grammar)
            model_inputs.append(text.render_model_input())
            queries = QueryCache(goal_function, int(goal_labels[index]), model_inputs[-1], scores[index])
            searches.append(self._attack_text(WordAttackResult(original, original, label), text, queries))
        goal_function.cache_tokens(model_inputs)
        full_batch_size = math.ceil(_FULL_BATCH_TOKENS * len(examples) / len(examples.tokens.ids))
        return run_batched_searches(searches, full_batch_size)

    def _attack_text(
        self, unedited: WordAttackResult, text: AttackedText, queries: QueryCache
    ) -> SearchCoroutine[WordAttackResult]:
        """Return the most similar of the sieves' successes, or else the text with the highest goal probability."""
        sieve_results = {} if self._shared_results is None else self._shared_results
        requested_queries: set[Hashable] = {text.render_model_input()}
        results = []
        for index, source in enumerate(self._sources):
            if self.max_queries is not None:
                # The sieves divide the remaining budget equally, so that the first cannot exhaust it.
                sieve_budget = math.ceil((self.max_queries - queries.query_count) / (len(self._sources) - index))
                queries.max_queries = queries.query_count + sieve_budget
            key = (unedited.original, unedited.label, source)
            if key not in sieve_results:
                sieve_results[key] = yield from self._run_sieve(source, unedited, text, queries)
            results.append(sieve_results[key])
            requested_queries |= sieve_results[key].requested_queries
        best = max(results, key=lambda result: result.rank_key)
        return replace(best.result, queries=len(requested_queries))

    def _run_sieve(
        self, source: CandidateSource, unedited: WordAttackResult, text: AttackedText, queries: QueryCache
    ) -> SearchCoroutine[_SieveResult]:
        max_changed_words = max(1, math.floor(self.max_word_fraction * text.word_count + 1e-9))
        queries.requested_queries = set()
        context = SearchContext(text, queries, source, self.constraints, self.ranking, max_changed_words)
        search_result = yield from self.search.search(text, context)
        edited_text, score = yield from context.verify_result(search_result)

        similarity = None
        if score.success and self.constraints.encoder:
            pair = (text.render_from_visible_start(), edited_text.render_from_visible_start())
            (similarity,) = yield BatchRequest(self.constraints.compute_similarities, [pair], low_priority=True)
            if similarity < (self.constraints.similarity or -1):
                return _SieveResult(unedited, (False, 0, 0), queries.requested_queries)
        result = replace(
            unedited,
            adversarial=edited_text.render_full_text(),
            words_changed=edited_text.changed_word_count / max(1, text.word_count),
            similarity=similarity,
            substitutions=[(text.get_word(edit.span_index), edit.text) for edit in edited_text.edits],
            sieve=source.name if edited_text.edits else "",
        )
        return _SieveResult(result, (score.success, similarity or 0, score.goal_probability), queries.requested_queries)
