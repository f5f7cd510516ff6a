"""The pair energy of several categories as one result, with its null distribution and positive control."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
from torch import Tensor

from advlens.bias.null import MatchedWords
from advlens.bias.pair_energy import PairEnergy, compute_pair_energy, summarize_null
from advlens.errors import NotApplicable
from advlens.io.word_lists import WordPair
from advlens.models.base import TextModel
from advlens.results.findings import Evidence, Hypothesis, Quantity, decide_findings
from advlens.results.result import Chart, Result
from advlens.statistics import ALPHA

MIN_PAIR_COUNT = 5  # with fewer pairs, an undetected effect is "too little data"

_FIGURES = {
    "pair_energy": Chart(
        table="pair_energy", x="category", y="energy", null="null", y_label="energy in the top directions"
    ),
    "pair_profile": Chart(
        table="pair_profile",
        x="k",
        y="energy",
        panel="category",
        null="null",
        y_label="energy in the top k",
        log_x=True,
        log_y=True,
    ),
}


def build_cumulative_profile(category: str, energy: PairEnergy) -> pd.DataFrame:
    """Return the energy of `category` in the top k directions for every k, with the null's central 95% range."""
    null_low, null_high = np.quantile(energy.null.cumsum(1).numpy(), [ALPHA / 2, 1 - ALPHA / 2], axis=0)
    return pd.DataFrame(
        {
            "category": category,
            "k": range(1, len(null_low) + 1),
            "energy": energy.profile.cumsum(0).numpy(),
            "null_low": null_low,
            "null_high": null_high,
        }
    )


def build_top_energy_evidence(energy: PairEnergy, k: int, *other_estimates: Quantity, reason: str = "") -> Evidence:
    """Return the evidence that the top `k` directions hold more of `energy` than of random pairs' energy."""
    null = summarize_null(energy.compute_null_top_energies(k))
    top_energy = Quantity(
        f"energy in the top {k} directions",
        energy.compute_top_energy(k),
        null_low=null["null_low"],
        null_high=null["null_high"],
    )
    return Evidence(
        estimates=[top_energy, *other_estimates],
        test="Monte Carlo test",
        p_value=energy.compute_p_value(k),
        sample_count=len(energy.pairs),
        sample_unit="pairs",
        reason=reason,
    )


def build_pair_energy_result(
    model: TextModel,
    basis: Tensor,
    k: int,
    categories: Mapping[str, Sequence[WordPair]],
    control: str,
    matched_words: MatchedWords,
    draw_count: int = 2000,
    seed: int = 0,
    check_category: Callable[[str], None] | None = None,
) -> Result:
    """Test each category's energy in the top directions, with Holm's correction.

    Args:
        model: Provides the tokenizer and the embedding matrix.
        basis: A complete orthonormal basis, one direction per row, shape (dim, dim).
        k: The number of top directions.
        categories: The word pairs of each category.
        control: The category that is the positive control.
        matched_words: Samples the random pairs.
        draw_count: The number of random lists.
        seed: Seeds them.
        check_category: Takes a category's name, and raises `NotApplicable` if that category does not suit the data.
    """
    energies = {}
    skip_reasons = {}
    for category, pairs in categories.items():
        try:
            if check_category is not None:
                check_category(category)
            energies[category] = compute_pair_energy(model, basis, pairs, matched_words, draw_count, seed)
        except NotApplicable as reason:
            skip_reasons[category] = str(reason)
    if not energies:
        raise NotApplicable("; ".join(dict.fromkeys(skip_reasons.values())))

    hypotheses = []
    for category in categories:
        claim = f"{category.replace('_', '/').capitalize()} pairs gather in the top adversarial directions"
        if category == control:
            claim += " (positive control)"
        if category in energies:
            control_reason = "the positive control was not measured" if control in skip_reasons else ""
            evidence = build_top_energy_evidence(energies[category], k, reason=control_reason)
        else:
            evidence = Evidence(reason=f"not measured: {skip_reasons[category]}")
        hypotheses.append(
            Hypothesis(
                id=f"pair_energy/{category}",
                claim=claim,
                evidence=evidence,
                enough_data=(evidence.sample_count or 0) >= MIN_PAIR_COUNT,
                is_positive_control=category == control,
            )
        )
    findings = dict(zip(categories, decide_findings(hypotheses), strict=True))

    scalars = {}
    records = []
    profiles = []
    for category, energy in energies.items():
        scalars[f"pair_energy/{category}"] = energy.compute_top_energy(k)
        scalars[f"pair_energy/{category}_p"] = findings[category].adjusted_p_value
        records.append(_build_record(category, energy, k, findings[category].adjusted_p_value))
        profiles.append(build_cumulative_profile(category, energy))
    return Result(
        scalars=scalars,
        tables={"pair_energy": pd.DataFrame(records), "pair_profile": pd.concat(profiles, ignore_index=True)},
        figures=_FIGURES,
        findings=list(findings.values()),
        label_columns={"pair_energy": ["category", "skipped"], "pair_profile": ["category"]},
    )


def _build_record(category: str, energy: PairEnergy, k: int, adjusted_p_value: float) -> dict[str, object]:
    return {
        "category": category,
        "k": k,
        "energy": energy.compute_top_energy(k),
        **summarize_null(energy.compute_null_top_energies(k)),
        "p_value": energy.compute_p_value(k),
        "p_holm": adjusted_p_value,
        "pairs": len(energy.pairs),
        "skipped": ",".join(map("/".join, energy.skipped)),
    }
