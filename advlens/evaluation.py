"""A model's current weights and a held-out split: the inputs that probes share, each computed once."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.outcome import AttackOutcome, attack_examples
from advlens.attacks.pgd import PGD
from advlens.bias.null import MatchedWords
from advlens.data.examples import Examples
from advlens.data.folds import FOLD_COUNT, assign_folds
from advlens.data.training_hashes import are_all_copies
from advlens.errors import CrossFittingRequired, NotApplicable
from advlens.io.progress_store import ProgressStore, RecordedJob, get_recorded_job, record_progress
from advlens.io.serialization import is_plain
from advlens.linalg import Subspace
from advlens.models.classifier import Classifier
from advlens.models.layer_split import split_at_layer
from advlens.subspace.perturbations import Perturbations, collect_perturbations
from advlens.text.segments import Text

_WORD_FREQUENCY_TEXT_COUNT = 5000
_MAX_SHARED_VALUES = 2**26  # 256 MB of perturbations


class Fold(NamedTuple):
    """Held-out examples that one fit may score.

    Attributes:
        indices: Their indices in `Evaluation.examples(size)`, shape (texts,).
        evaluation: Its `training_examples`, `subspace` and `once` values come from no copy of these examples.
    """

    indices: Tensor
    evaluation: Evaluation


@dataclass(eq=False)
class Evaluation:
    """The model, the data, and the results that several probes share.

    Attributes:
        model: The classifier, in eval mode.
        held_out: The validation or test split, for scoring. Read its labels through `examples`.
        training: Returns the texts to fit on. With None, fits use folds of `held_out`: see `split_folds`.
        attack: The attack that `perturbations` and `subspace` come from.
        fit_samples: The number of training texts that it attacks. None attacks all.
        top_k: The number of rows of `top_directions`. The default is a tenth of the embedding dimension.
        split: `val` or `test`.
        held_out_logits: The clean logits of all of `held_out`, shape (texts, classes), if they are already computed.
        progress_store: Receives the partial results of the shared computations.
        weights_id: Plain values that identify the model's weights in `progress_store`.
        fits_held_out: If `is_cross_fitted`, let `training_examples` and `subspace` use all held-out texts. No text may
            be scored with such a fit.
    """

    model: Classifier
    held_out: Examples
    training: Callable[[], Examples | None] = lambda: None
    attack: EmbeddingAttack = field(default_factory=PGD)
    fit_samples: int | None = 256
    top_k: int | None = None
    split: str = "val"
    held_out_logits: Tensor | None = None
    progress_store: ProgressStore | None = None
    weights_id: object = None
    fits_held_out: bool = False
    _cache: dict[Hashable, Any] = field(default_factory=dict, repr=False)
    _sampled_hashes: set[str] = field(default_factory=set, repr=False)  # of the training texts behind `_cache`
    _parent: Evaluation | None = field(default=None, repr=False)  # the evaluation of all folds
    _scored_folds: tuple[int, ...] = ()

    def examples(self, size: int | None = None) -> Examples:
        """Return at most `size` held-out examples: stratified, and the same in every epoch and run on this data.

        If the data has no labels, their `labels` are the clean predictions.
        """
        examples = self.held_out.sample(size)
        if examples.labels_are_predictions:
            return examples.with_predictions(self.logits(size))
        return examples

    def logits(self, size: int | None = None) -> Tensor:
        """Return the clean logits of `examples(size)`, shape (texts, classes), on the CPU."""
        examples = self.held_out.sample(size)
        if self.held_out_logits is not None:
            return self.held_out_logits[examples.rows]
        return self.once(("logits", self.held_out, len(examples)), lambda: self.model.logits(examples.tokens))

    def training_examples(self, size: int | None = None) -> Examples:
        """Return at most `size` examples to fit on: a stratified sample, without copies of the held-out texts.

        Raises:
            NotApplicable: There are none.
        """
        examples = self._sample_training_examples(size)
        if examples.labels_are_predictions and self._parent is None and not self.is_cross_fitted:
            logits = self.once(("training_logits", len(examples)), lambda: self.model.logits(examples.tokens))
            return examples.with_predictions(logits)
        return examples

    def _require_training_texts(self) -> None:
        """Call this before reading a fit from the cache, which may hold one from all held-out texts."""
        if self.is_cross_fitted and not self.fits_held_out:
            raise CrossFittingRequired("the data has no training split, and no basis scores the texts that fitted it")

    def _sample_training_examples(self, size: int | None) -> Examples:
        if self.is_cross_fitted:
            self._require_training_texts()
            return self.examples(size)
        if self._parent is not None:
            examples = self._parent.examples(size)
        else:
            training = self.training()
            assert training is not None  # by `is_cross_fitted`
            examples = training.sample(size)
        self._sampled_hashes.update(examples.text_hashes)
        held_out_hashes = set(self.held_out.text_hashes)
        is_usable = torch.tensor([text_hash not in held_out_hashes for text_hash in examples.text_hashes])
        if not is_usable.any():
            raise NotApplicable("there are too few distinct texts to fit on some and score the others")
        return examples if is_usable.all() else examples[is_usable.nonzero()[:, 0]]

    @property
    def is_cross_fitted(self) -> bool:
        """Whether the held-out texts are the only ones to fit on."""
        if self._parent is not None:
            return False
        training = self.training()
        return training is None or are_all_copies(training.texts, self.held_out.text_hashes)

    def split_folds(self, size: int | None = None) -> list[Fold]:
        """Partition `examples(size)` into folds, each with an evaluation that is fitted on none of its texts.

        With a training split there is one fold, whose evaluation is this one.
        """
        examples = self.held_out.sample(size)
        if not self.is_cross_fitted:
            return [Fold(torch.arange(len(examples)), self)]
        example_folds = self._get_folds(examples)
        folds = []
        for fold in example_folds.unique().tolist():
            folds.append(Fold((example_folds == fold).nonzero()[:, 0], self._hold_out_folds((fold,))))
        return folds

    def split_in_half(self) -> Evaluation:
        """Return an evaluation that scores half of the held-out texts and fits on the other half."""
        return self._hold_out_folds(tuple(range(0, FOLD_COUNT, 2)))

    def _get_folds(self, examples: Examples) -> Tensor:
        folds_by_hash = assign_folds(self.held_out.text_hashes)
        return torch.tensor([folds_by_hash[text_hash] for text_hash in examples.text_hashes])

    def _hold_out_folds(self, scored_folds: tuple[int, ...]) -> Evaluation:
        def select_texts() -> tuple[Examples, dict[Hashable, Any]]:
            is_scored = torch.isin(self._get_folds(self.held_out), torch.tensor(scored_folds))
            return self.held_out[is_scored.nonzero()[:, 0]], {}

        held_out, cache = self.once(("folds", self.held_out, scored_folds), select_texts)
        parent = replace(self, fits_held_out=True)
        return replace(self, held_out=held_out, _cache=cache, _parent=parent, _scored_folds=scored_folds)

    def once[Value](self, key: Hashable, fit: Callable[[], Value]) -> Value:
        """Return `fit()`, computed once for these weights.

        Args:
            key: Identifies the value. It is kept across splits, so include `held_out` if `fit` reads that.
            fit: Computes the value.
        """
        job = get_recorded_job()
        if key not in self._cache:
            with self._record_shared_job(key, job):
                self._cache[key] = fit()
        value = self._cache[key]
        if job is not None and isinstance(value, dict | list | set):
            # The caller's later work depends on what other probes, which a resumed run skips, put into this container.
            job.advance_key(len(value))
        return value

    def _record_shared_job(self, key: Hashable, job: RecordedJob | None) -> AbstractContextManager[None]:
        """Record a shared computation apart from the probe that starts it, if `key` is the same in every process."""
        parts = list(key) if isinstance(key, tuple) else [key]
        identity = [self.split if part is self.held_out else part for part in parts]
        if job is not None and is_plain(identity):
            return record_progress(job.store, ("shared", identity, self._scored_folds, self.weights_id))
        return record_progress(None)

    def get_perturbations(self, attack: EmbeddingAttack, samples: int | None) -> Perturbations:
        """Return the perturbations by `attack` of at most `samples` training texts, and their SVD."""

        def collect() -> Perturbations:
            examples = self.training_examples(samples)
            if self._parent is not None:
                return self._parent.get_perturbations(attack, samples).exclude_folds(self._scored_folds)
            folds = None
            outcome = None
            if self.is_cross_fitted:
                folds = self._get_folds(examples)
                if attack == self.attack and self._can_share_deltas(examples):
                    outcome = self.attack_held_out(samples, attack)
            identity = ("perturbations", attack.get_settings(), examples.text_hashes, self.weights_id)
            with record_progress(self.progress_store, identity):
                return collect_perturbations(self.model, examples, attack, folds=folds, outcome=outcome)

        self._require_training_texts()
        return self.once((attack, samples), collect)

    def _can_share_deltas(self, examples: Examples) -> bool:
        return len(examples.tokens.ids) * self.model.table.shape[1] <= _MAX_SHARED_VALUES

    def attack_held_out(self, size: int | None = 256, attack: EmbeddingAttack | None = None) -> AttackOutcome:
        """Return the outcome of `attack` on `examples(size)`, with each text's perturbation in `deltas`.

        Args:
            size: The most texts. Their perturbations take 4 × tokens × embedding_dim bytes until the weights change.
            attack: The default is the attack of `perturbations`.
        """
        selected_attack = attack or self.attack
        examples = self.examples(size)
        logits = self.logits(size)

        def collect() -> AttackOutcome:
            identity = ("held_out", self.split, selected_attack.get_settings(), examples.text_hashes, self.weights_id)
            with record_progress(self.progress_store, identity):
                return attack_examples(self.model, examples, logits, selected_attack)

        return self.once(("held_out", self.held_out, selected_attack, len(examples)), collect)

    def get_held_out_deltas(self, size: int | None, attack: EmbeddingAttack) -> list[Tensor] | None:
        """Return `attack_held_out(size, attack).deltas`, or None if they are too large to keep between probes."""
        if not self._can_share_deltas(self.examples(size)):
            return None
        return self.attack_held_out(size, attack).deltas

    def compute_hidden_states(self, layer: int, size: int | None = 256, attacked: bool = False) -> Tensor:
        """Return one layer's hidden states of `examples(size)`, shape (tokens, width), on the CPU. They are not cached.

        Args:
            layer: 0 for the word embeddings, or the number of a layer.
            size: The most texts. `examples(size).tokens.packing` has each text's rows, special tokens included.
            attacked: Add the perturbations of `attack_held_out(size)` to the word embeddings.
        """
        self.model.require_layer("layer", layer)
        deltas = self.attack_held_out(size).deltas if attacked else None
        return self.model.compute_all_hidden_states(self.examples(size).tokens, [layer], deltas)[0]

    def get_language_sample(self) -> list[Text]:
        """Return texts in the data's language: the held-out ones, or training texts if there are none."""
        return self.held_out.texts or self.training_examples(self.fit_samples).texts

    @property
    def perturbations(self) -> Perturbations:
        """The perturbations by `attack` of `fit_samples` training texts."""
        return self.get_perturbations(self.attack, self.fit_samples)

    @property
    def subspace(self) -> Subspace:
        """The SVD of `perturbations`."""
        return self.perturbations.subspace

    @property
    def top_directions(self) -> Tensor:
        """The strongest directions of `subspace`, shape (top_k, embedding_dim)."""
        return self.subspace.get_top_directions(self.top_k)

    @property
    def matched_words(self) -> MatchedWords:
        """Samples random words with a given frequency in the training data and a given number of tokens."""
        self._require_training_texts()
        return self.once(
            "matched_words",
            lambda: MatchedWords(self.model, self._sample_training_examples(_WORD_FREQUENCY_TEXT_COUNT).texts),
        )

    def switch_layer(self, layer: int) -> Evaluation:
        """Return this evaluation at the output of `layer`, with `split_at_layer` as its model and its own cache.

        The scale of a relative ε comes from the training texts, or from the held-out ones if there are none.
        """
        if layer == self.model.input_layer:
            return self
        parent = None
        if self._parent is not None:
            parent = self._parent.switch_layer(layer)
            model = parent.model
        else:
            model = split_at_layer(self.model, layer, (self.training() or self.held_out).tokens, cache_states=True)
        cache = self._cache.setdefault(("layer", layer), {})
        return replace(self, model=model, weights_id=(self.weights_id, layer), _cache=cache, _parent=parent)

    def switch_split(self, held_out: Examples, split: str) -> Evaluation:
        """Return the evaluation of the same weights on another split. Values fitted on the training data carry over."""
        evaluation = replace(self, held_out=held_out, split=split, held_out_logits=None)
        # The texts to fit on depend on the split if they are its own texts, or had copies of its texts removed.
        scored_hashes = self.held_out.text_hashes + held_out.text_hashes
        if self.is_cross_fitted or not self._sampled_hashes.isdisjoint(scored_hashes):
            return replace(evaluation, _cache={}, _sampled_hashes=set())
        return evaluation
