"""The control of attributions: the top tenth of a text's tokens must matter more than a random tenth."""

import pandas as pd
import torch
from torch import Tensor

from advlens.attacks.objectives import compute_margins
from advlens.data.examples import Examples
from advlens.data.tokens import move_to_device
from advlens.models.logit_model import LogitModel
from advlens.results.findings import Evidence, Finding, Hypothesis, Quantity, decide_findings
from advlens.statistics import compute_t_test_p_value, estimate_mean

_SELECTED_FRACTION = 0.1
_MIN_TEXT_COUNT = 10  # with fewer, a miss is too little data


def compute_partial_margins(model: LogitModel, batch: Examples, delta: Tensor, scores: Tensor) -> Tensor:
    """Return each text's margin when only the tenth of its tokens with the highest scores is perturbed, rounded up.

    Args:
        model: The classifier.
        batch: One batch, on the CPU.
        delta: The whole perturbation, shape (tokens, dim).
        scores: Shape (tokens,), on the CPU.
    """
    packing = batch.tokens.packing
    is_editable = batch.tokens.editable
    padded_scores = packing.pad(scores.where(is_editable, -torch.inf)).where(packing.mask, -torch.inf)
    ranks = packing.unpad(padded_scores.argsort(dim=1, descending=True, stable=True).argsort(1))
    is_selected = ranks < _SELECTED_FRACTION * packing.sum(is_editable.double())[packing.example_indices] - 1e-9
    partial_delta = delta * move_to_device(is_selected, delta.device)[:, None]
    with model.use_compute_dtype("float32"):
        return compute_margins(model.logits(batch.tokens, deltas=partial_delta), batch.labels)


def build_faithfulness_finding(falls: pd.DataFrame) -> Finding:
    """Test whether the column `top_fall` of `falls`, one row per distinct text, exceeds `random_fall`."""
    differences = falls["top_fall"] - falls["random_fall"]
    has_test = len(falls) > 1
    evidence = Evidence(
        estimates=[
            Quantity.from_estimate("fall in margin from the top tenth", estimate_mean(falls["top_fall"])),
            Quantity.from_estimate("from a random tenth", estimate_mean(falls["random_fall"])),
            Quantity.from_estimate("difference", estimate_mean(differences)),
        ],
        test="one-sided paired t-test",
        p_value=compute_t_test_p_value(differences, "greater") if has_test else None,
        sample_count=len(falls),
        reason="" if has_test else "fewer than two distinct texts have several tokens",
    )
    hypothesis = Hypothesis(
        id="attribution/faithfulness",
        claim="Perturbing only the top-attributed tenth of the tokens lowers the margin more than a random tenth",
        evidence=evidence,
        enough_data=len(falls) >= _MIN_TEXT_COUNT,
        interpretation="If this is supported, the highlighted tokens are the ones through which the attack works.",
    )
    return decide_findings([hypothesis])[0]
