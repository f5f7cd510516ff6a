"""The erasure test: removing a concept from the embeddings, compared with removing as many random directions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.robustness import compute_robust_mask
from advlens.bias.counterfactuals import MIN_CHANGED_TEXT_COUNT, RewritingScorer, create_counterfactuals
from advlens.bias.coverage import check_language
from advlens.bias.erasers import fit_erasers
from advlens.bias.hidden_erasers import create_centred_projection, fit_hidden_erasers
from advlens.bias.swap_effects import format_unchanged_reason
from advlens.data.examples import Examples
from advlens.errors import NotApplicable
from advlens.io.word_lists import WordPair
from advlens.linalg import sample_random_basis
from advlens.metrics import ClassificationMetrics, compute_metrics
from advlens.models.classifier import Classifier
from advlens.models.logit_model import EmbeddingTransform
from advlens.results.findings import Evidence, Hypothesis, Quantity, decide_findings
from advlens.results.result import Chart, Result
from advlens.statistics import compute_mcnemar_p_value, estimate_proportion
from advlens.subspace.projection import make_projection
from advlens.swaps.groups import Swaps
from advlens.swaps.swapper import Swapper
from advlens.text.language import is_english

_CLAIMS = {
    "accuracy": "{metric} relies on the {concept} direction",
    "consistency": "Erasing the {concept} direction stops swaps from flipping predictions",
}
_CLAIMED_SIGNS = {"accuracy": -1, "consistency": 1}  # of the measure after erasure, minus that of a random control


@dataclass(frozen=True, eq=False)
class _Variant:
    """The outcomes of one erasure. `robust`, and `consistent` for each concept, are one boolean per text."""

    metrics: ClassificationMetrics
    robust: np.ndarray
    consistent: dict[str, np.ndarray]

    def get_outcomes(self, concept: str) -> dict[str, np.ndarray]:
        """Return the booleans of each measure."""
        outcomes = {"accuracy": self.metrics.correct.numpy()}
        if concept in self.consistent:
            outcomes["consistency"] = self.consistent[concept]
        if len(self.robust):
            outcomes["robust_accuracy"] = self.robust
        return outcomes


@dataclass(frozen=True)
class Concept:
    """A concept to erase.

    Attributes:
        pairs: The word pairs that define its direction.
        swaps: The English swaps on which consistency is measured.
        has_built_in_pairs: If so, the concept is measured only where `swaps` change a text.
    """

    pairs: Sequence[WordPair]
    swaps: Swaps
    has_built_in_pairs: bool = True


class ErasureFold(NamedTuple):
    """The `indices` of some held-out examples, and the `fit_examples` that may fit their erasers at a hidden layer."""

    indices: Tensor
    fit_examples: Examples | None = None


class _PreparedConcept:
    """A concept's erasers and swapped texts. Raises `NotApplicable` if it does not suit the data or the model.

    Attributes:
        erasers: For each method, the transform of each fold.
        erased_rank: The most directions that one of them removes.
    """

    def __init__(
        self,
        model: Classifier,
        examples: Examples,
        name: str,
        concept: Concept,
        rank: int,
        folds: Sequence[ErasureFold],
        fit_text_count: int,
    ) -> None:
        if concept.has_built_in_pairs:
            check_language(examples.texts, "probes.erasure.pairs")
        swappers = list(concept.swaps.values()) if is_english(examples.texts) else []
        self.has_swaps = False
        self._scorers = []
        for fold in folds:
            rewritings = []
            if swappers:
                for counterfactual in create_counterfactuals(model.tokenizer, examples[fold.indices], swappers):
                    if counterfactual.swap.changed.any():
                        rewritings.append(counterfactual.swap)
                        self.has_swaps = True
            self._scorers.append(RewritingScorer(model.tokenizer, rewritings))
        if concept.has_built_in_pairs and not self.has_swaps:
            raise NotApplicable(format_unchanged_reason(name, len(examples)))

        self.erased_rank = rank
        self.erasers: dict[str, list[EmbeddingTransform]] = {}
        if not model.input_layer:
            for method, transform in fit_erasers(model, concept.pairs, rank).items():
                self.erasers[method] = [transform] * len(folds)
            return
        if not concept.has_built_in_pairs:
            swappers = [Swapper((second, first) for first, second in concept.pairs), Swapper(concept.pairs)]
        for fold in folds:
            assert fold.fit_examples is not None
            for method, eraser in fit_hidden_erasers(model, fold.fit_examples, swappers, rank, fit_text_count).items():
                self.erasers.setdefault(method, []).append(eraser)
                self.erased_rank = max(self.erased_rank, len(eraser.correction))

    def compute_consistency(self, model: Classifier, logits: Tensor, fold_index: int) -> np.ndarray:
        """Return, for each text of a fold that a swap changes, whether every swap keeps the prediction of `logits`."""
        changed = np.zeros(len(logits), dtype=bool)
        flipped = np.zeros(len(logits), dtype=bool)
        for rewriting, swapped_logits in self._scorers[fold_index].compute_logits(model, logits).items():
            changed |= rewriting.changed
            flipped |= (swapped_logits.argmax(1) != logits.argmax(1)).numpy()
        return ~flipped[changed]


@dataclass(frozen=True, eq=False)
class _ErasureScorer:
    """Measures the model under one transform for each fold. Texts are in the order of the folds."""

    model: Classifier
    examples: Examples
    logits: Tensor
    folds: Sequence[ErasureFold]
    concepts: Mapping[str, _PreparedConcept]
    attack: EmbeddingAttack
    attacked_count: int

    def measure_variant(self, transforms: Sequence[EmbeddingTransform] | None, names: Sequence[str]) -> _Variant:
        """Measure with `transforms`, or with none. Consistency is measured for the concepts `names`."""
        logits = []
        robust = [torch.zeros(0, dtype=torch.bool)]
        consistent: dict[str, list[np.ndarray]] = {name: [] for name in names if self.concepts[name].has_swaps}
        for fold_index, (indices, _) in enumerate(self.folds):
            with self.model.transform_embeddings(transforms[fold_index] if transforms else None):
                tokens = self.examples.tokens.select(indices)
                logits.append(self.model.logits(tokens) if transforms else self.logits[indices])
                attacked_indices = indices[indices < self.attacked_count]
                if len(attacked_indices):
                    robust.append(compute_robust_mask(self.model, self.examples[attacked_indices], self.attack))
                for name, parts in consistent.items():
                    parts.append(self.concepts[name].compute_consistency(self.model, logits[-1], fold_index))
        labels = self.examples.labels[torch.cat([fold.indices for fold in self.folds])]
        return _Variant(
            compute_metrics(torch.cat(logits), labels),
            torch.cat(robust).numpy(),
            {name: np.concatenate(parts) for name, parts in consistent.items()},
        )


def build_erasure_result(
    model: Classifier,
    examples: Examples,
    logits: Tensor,
    concepts: Mapping[str, Concept],
    attack: EmbeddingAttack,
    attacked_count: int,
    rank: int = 1,
    draw_count: int = 3,
    *,
    folds: Sequence[ErasureFold] = (),
    fit_text_count: int = 256,
) -> Result:
    """Measure accuracy, swap consistency and robust accuracy with each concept erased.

    Args:
        model: The classifier, or the result of `split_at_layer`.
        examples: Held-out examples.
        logits: The model's logits of `examples` with nothing erased, shape (examples, classes).
        concepts: The concepts, by name. If none suits the data and the vocabulary, `NotApplicable` is raised.
        attack: The attack for robust accuracy.
        attacked_count: The number of leading examples that are attacked.
        rank: The number of directions that the projection removes.
        draw_count: The number of random controls. Each removes as many directions as the largest eraser.
        folds: At a hidden layer, a partition of `examples` with the texts to fit on.
        fit_text_count: At a hidden layer, the most changed texts that fit an eraser.
    """
    folds = folds or [ErasureFold(torch.arange(len(examples)))]
    prepared_concepts = {}
    skip_reasons = {}
    for name, concept in concepts.items():
        try:
            prepared_concepts[name] = _PreparedConcept(model, examples, name, concept, rank, folds, fit_text_count)
        except NotApplicable as reason:
            skip_reasons[name] = str(reason)
    if not prepared_concepts:
        raise NotApplicable("; ".join(dict.fromkeys(skip_reasons.values())))

    scorer = _ErasureScorer(model, examples, logits, folds, prepared_concepts, attack, attacked_count)
    baseline = scorer.measure_variant(None, list(prepared_concepts))
    controls: dict[str, dict[str, _Variant]] = {name: {} for name in prepared_concepts}
    for erased_rank in sorted({concept.erased_rank for concept in prepared_concepts.values()}):
        names = [name for name, concept in prepared_concepts.items() if concept.erased_rank == erased_rank]
        for seed in range(draw_count):
            control = scorer.measure_variant([_create_random_eraser(model, erased_rank, seed)] * len(folds), names)
            for name in names:
                controls[name][f"random {seed + 1}"] = control

    titles = {"accuracy": examples.metric_name, "consistency": "swap consistency"}
    titles["robust_accuracy"] = f"robust {examples.metric_name}"
    scalars: dict[str, float] = {}
    records = []
    hypotheses = []
    attack_note = f"The attack is {attack}." if attacked_count else "To attack each variant, set the option `attacked`."
    notes = [f"Swap consistency is among the texts that a swap changes. {attack_note}"]
    for name in concepts:
        erased = {}
        if name in prepared_concepts:
            for method, erasers in prepared_concepts[name].erasers.items():
                erased[method] = scorer.measure_variant(erasers, [name])
            records += _build_records(name, {"nothing": baseline, **erased, **controls[name]}, titles)
            scalars |= _build_scalars(name, erased)
            if model.input_layer:
                notes.append(f"The random controls of {name} remove {prepared_concepts[name].erased_rank} directions.")
        for method, variant in erased.items():
            if variant.metrics.collapsed and not baseline.metrics.collapsed:
                notes.append(
                    f"After erasing {name} by {method}, {variant.metrics.top_class_share:.0%} of the predictions are "
                    "one class. Such a model is consistent under any swap, so its consistency does not show a repair."
                )
        for measure, claim in _CLAIMS.items():
            if erased and measure in baseline.get_outcomes(name):
                evidence = _test_against_controls(erased, controls[name], name, measure, titles[measure])
            else:
                skip_reason = skip_reasons.get(name) or format_unchanged_reason(name, len(examples))
                evidence = Evidence(reason=f"not measured: {skip_reason}")
            hypothesis = Hypothesis(
                id=f"erasure/{name}/{measure}",
                claim=claim.format(concept=name, metric=examples.metric_name.capitalize()),
                evidence=evidence,
                enough_data=(evidence.sample_count or 0) >= MIN_CHANGED_TEXT_COUNT,
            )
            hypotheses.append(hypothesis)
    chart = Chart(table="erasure", x="variant", y="value", panel="measure", y_label="fraction of texts")
    return Result(
        scalars=scalars,
        tables={"erasure": pd.DataFrame(records)},
        figures={"erasure": chart},
        findings=decide_findings(hypotheses),
        notes=notes,
        label_columns={"erasure": ["concept", "erased", "measure", "variant"]},
    )


def _create_random_eraser(model: Classifier, rank: int, seed: int) -> EmbeddingTransform:
    directions = sample_random_basis(model.table.shape[1], seed)[:rank]
    if not model.input_layer:
        return make_projection(directions, "remove")
    return create_centred_projection(directions, model.table.mean(0)).to(model.device, torch.float32)


def _build_records(concept: str, variants: dict[str, _Variant], titles: dict[str, str]) -> list[dict[str, object]]:
    records: list[dict[str, object]] = []
    for method, variant in variants.items():
        for measure, values in variant.get_outcomes(concept).items():
            rate = estimate_proportion(values)
            records.append(
                {
                    "concept": concept,
                    "erased": method,
                    "measure": titles[measure],
                    **rate.to_columns("value"),
                    "n": rate.n,
                    "variant": f"{concept}: {method}",
                }
            )
    return records


def _build_scalars(concept: str, variants: dict[str, _Variant]) -> dict[str, float]:
    scalars = {}
    for method, variant in variants.items():
        method_key = method.lower().replace(" ", "_")
        for measure, values in variant.get_outcomes(concept).items():
            scalars[f"erasure/{concept}/{method_key}_{measure}"] = float(values.mean())
        # Accuracy also falls if erasure only shifts the threshold. These two tell that from a loss of information.
        scalars[f"erasure/{concept}/{method_key}_auc"] = variant.metrics.auc
        scalars[f"erasure/{concept}/{method_key}_top_class_share"] = variant.metrics.top_class_share
    return scalars


def _test_against_controls(
    erased: dict[str, _Variant], controls: dict[str, _Variant], concept: str, measure: str, title: str
) -> Evidence:
    """A method must differ from every control, so its p-value is the largest. The best method's is then corrected."""
    control_outcomes = [variant.get_outcomes(concept)[measure] for variant in controls.values()]
    control_rates = np.mean(control_outcomes, axis=1)
    estimates = []
    method_p_values = []
    for method, variant in erased.items():
        outcomes = variant.get_outcomes(concept)[measure]
        rate = float(outcomes.mean())
        p_value = 1.0
        if (_CLAIMED_SIGNS[measure] * (rate - control_rates) > 0).all():
            p_value = max(compute_mcnemar_p_value(outcomes, control) for control in control_outcomes)
        method_p_values.append(p_value)
        estimates.append(
            Quantity(
                f"{title} after {method}",
                rate,
                "fraction",
                null_low=float(control_rates.min()),
                null_high=float(control_rates.max()),
            )
        )
    return Evidence(
        estimates=estimates,
        test="McNemar's test",
        p_value=min(1.0, min(method_p_values) * len(erased)),
        sample_count=len(control_outcomes[0]),
        sample_unit="changed texts" if measure == "consistency" else "texts",
    )
