"""The noise sweeps as a `Result`."""

from collections.abc import Mapping

import pandas as pd

from advlens.decoders.noise import NORM_MULTIPLES, RADII, NoiseSweep, build_sweep_table, estimate_noise_ratio
from advlens.results.result import Chart, Result


def build_noise_result(sweeps: Mapping[str, NoiseSweep]) -> Result:
    """Summarise `sweeps`, which has an entry for each source of prompts with at least one correct prediction."""
    if not sweeps:
        return Result(notes=["Not measured: the model predicts the answer to none of the prompts."])
    tables = []
    sentences = []
    scalars: dict[str, float] = {}
    for source, sweep in sweeps.items():
        multiplicative_table = build_sweep_table(sweep.multiplicative_unchanged, RADII)
        tables.append(multiplicative_table.assign(noise="multiplicative", source=source))
        if not len(sweep.norm_matched_unchanged):
            continue
        norm_matched_table = build_sweep_table(sweep.norm_matched_unchanged, NORM_MULTIPLES)
        tables.append(norm_matched_table.assign(noise="norm-matched", source=source))
        noise_ratio = estimate_noise_ratio(norm_matched_table)
        median_norm = float(sweep.minimum_norms.nanmedian())
        scalars |= noise_ratio.to_columns(f"{source}/noise_ratio")
        scalars[f"{source}/smallest_flip"] = median_norm
        sentences.append(
            f"To change half of the {source} prompts' predictions, noise on the last token must be {noise_ratio:.1f} "
            f"times the smallest adversarial perturbation, whose median is {median_norm:.3f} embedding norms."
        )

    chart = Chart(
        table="jitter",
        x="size",
        y="stays",
        series="source",
        panel="noise",
        x_label="r, or multiple of the smallest flip",
        y_label="prediction unchanged",
        log_x=True,
    )
    return Result(
        scalars=scalars,
        tables={"jitter": pd.concat(tables, ignore_index=True)},
        figures={"jitter": chart},
        summary=" ".join(sentences),
        label_columns={"jitter": ["noise", "source"]},
    )
