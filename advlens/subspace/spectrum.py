"""The singular value spectrum of an attack's perturbations."""

import pandas as pd

from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.robustness import compute_token_change_rate
from advlens.linalg import Subspace
from advlens.models.base import TextModel
from advlens.results.result import Chart, Result
from advlens.subspace.perturbations import Perturbations


def build_spectrum_result(
    model: TextModel,
    perturbations: Perturbations,
    attack: EmbeddingAttack,
    top_k: int | None = None,
    previous: Subspace | None = None,
) -> Result:
    """Summarise the SVD of `perturbations`.

    Args:
        model: The attacked model.
        perturbations: The output of `collect_perturbations`.
        attack: The attack that produced them.
        top_k: The number of top directions. The default is a tenth of the embedding dimension.
        previous: The previous epoch's subspace, from which the drift is computed.
    """
    subspace = perturbations.subspace
    k = len(subspace.get_top_directions(top_k))
    energy = subspace.energy
    top_energy = float(energy[:k].sum())
    split_half_overlap = perturbations.halves[0].compute_overlap(perturbations.halves[1], k)
    scalars = {
        "subspace/effective_rank": subspace.effective_rank,
        "subspace/top_energy": top_energy,
        "subspace/split_half_overlap": split_half_overlap,
        "subspace/attack_success": float(perturbations.success.cpu().double().mean()),
    }
    source = f"From {attack} on {len(perturbations.success):,} texts"
    if not subspace.layer:  # a hidden state has no nearest word
        token_change_rate = compute_token_change_rate(model, perturbations.kept.tokens, perturbations.delta)
        scalars["subspace/tokens_changed"] = token_change_rate
        source += f", which changes the nearest vocabulary embedding of {token_change_rate:.0%} of tokens"
    if previous is not None:
        scalars["subspace/drift"] = 1 - subspace.compute_overlap(previous, k)
    spectrum = {
        "direction": range(1, subspace.dim + 1),
        "singular_value": subspace.singular_values.numpy(),
        "energy": energy.numpy(),
        "cumulative_energy": energy.cumsum(0).numpy(),
    }
    chart = Chart(table="spectrum", x="direction", y="energy", y_label="fraction of energy", log_x=True, log_y=True)
    return Result(
        scalars=scalars,
        tables={"spectrum": pd.DataFrame(spectrum)},
        figures={"spectrum": chart},
        summary=f"The top {k} of {subspace.dim} directions hold {top_energy:.0%} of the perturbations' energy; "
        f"a uniform spectrum would give {k / subspace.dim:.0%}.",
        notes=[
            f"{source}. The top {k} directions of two halves of those texts "
            f"have an overlap of {split_half_overlap:.2f}, which shows the noise from texts, not from seeds."
        ],
        subspace=subspace,
    )
