"""How uniformly the differences between synonyms are distributed over a basis."""

__lazy_modules__ = ["scipy"]

import random
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import stats
from torch import Tensor

from advlens.bias.null import MatchedWords
from advlens.bias.pair_energy import compute_pair_energy, summarize_null
from advlens.bias.pair_results import MIN_PAIR_COUNT, build_cumulative_profile, build_top_energy_evidence
from advlens.errors import NotApplicable
from advlens.io.word_lists import WordPair
from advlens.models.base import TextModel
from advlens.results.findings import Hypothesis, Quantity, decide_findings
from advlens.results.result import Chart, Result
from advlens.statistics import ALPHA, Estimate

_DRAW_COUNT = 500
_FIGURES = {
    "synonym_profile": Chart(
        table="synonym_profile", x="k", y="energy", null="null", y_label="energy in the top k", log_x=True, log_y=True
    ),
    "synonym_flatness": Chart(table="synonym_flatness", x="pairs", y="flatness", null="null"),
}


def sample_pairs(lexicon: Mapping[str, Sequence[str]], size: int | None, seed: int = 0) -> list[WordPair]:
    """Return at most `size` distinct unordered pairs of a word and its synonym. None selects all."""
    pairs = set()
    for word, synonyms in lexicon.items():
        for synonym in synonyms:
            pairs.add((min(word, synonym), max(word, synonym)))
    return random.Random(seed).sample(sorted(pairs), min(size or len(pairs), len(pairs)))


def compute_flatness(profiles: np.ndarray) -> np.ndarray:
    """Return the geometric over the arithmetic mean of energy `profiles`, shape (..., dim): 1 if uniform."""
    return stats.gmean(profiles, axis=-1) / profiles.mean(-1)


def build_synonym_result(
    model: TextModel, basis: Tensor, k: int, pairs: Sequence[WordPair], matched_words: MatchedWords
) -> Result:
    """Measure the flatness of the synonyms' energy profile, and test their energy in the top directions.

    Args:
        model: Provides the tokenizer and the embedding matrix.
        basis: A complete orthonormal basis, one direction per row, shape (dim, dim).
        k: The number of top directions.
        pairs: The synonym pairs.
        matched_words: Samples the random pairs.
    """
    energy = compute_pair_energy(model, basis, pairs, matched_words, _DRAW_COUNT)
    if len(energy.pairs) < 2:
        raise NotApplicable("the model's vocabulary has fewer than two of the synonym pairs")
    flatness = _estimate_flatness(energy.energies.double().numpy())
    flatness_columns = flatness.to_columns("flatness")
    flatness_record = {
        "pairs": f"{len(energy.pairs)} synonym pairs",
        **flatness_columns,
        **summarize_null(compute_flatness(energy.null.double().numpy())),
    }
    scalars = {f"synonyms/{name}": value for name, value in flatness_columns.items()}
    scalars["synonyms/top_energy"] = energy.compute_top_energy(k)
    hypothesis = Hypothesis(
        id="synonyms/top_energy",
        claim="Synonym pairs gather in the top adversarial directions",
        evidence=build_top_energy_evidence(energy, k, Quantity.from_estimate("flatness", flatness)),
        enough_data=len(energy.pairs) >= MIN_PAIR_COUNT,
    )
    return Result(
        scalars=scalars,
        tables={
            "synonym_flatness": pd.DataFrame([flatness_record]),
            "synonym_profile": build_cumulative_profile("synonyms", energy),
        },
        figures=_FIGURES,
        findings=decide_findings([hypothesis]),
        notes=[f"Pairs skipped for an unknown word or equal embeddings: {len(energy.skipped)}."],
        label_columns={"synonym_flatness": ["pairs"], "synonym_profile": ["category"]},
    )


def _estimate_flatness(energies: np.ndarray) -> Estimate:
    """Use the jackknife over the rows of `energies`: the duplicates of a bootstrap would make a profile less flat."""
    flatness = float(compute_flatness(energies.mean(0)))
    leave_one_out = compute_flatness(energies.sum(0) - energies)
    half_width = float(stats.norm.isf(ALPHA / 2) * np.sqrt((len(energies) - 1) * leave_one_out.var()))
    return Estimate(flatness, max(0.0, flatness - half_width), min(1.0, flatness + half_width), len(energies))
