"""Times token attributions against Captum's integrated gradients, on the same perturbations and quadrature nodes."""

from functools import partial
from typing import Any

import numpy as np
import torch
from captum.attr import IntegratedGradients
from jsonargparse import auto_cli
from torch import Tensor

import advlens
from advlens.attacks.objectives import compute_margins
from advlens.attribution.integration import RELATIVE_TOLERANCE
from benchmarks.timing import iterate_sorted_batches, load_labelled_texts, measure_seconds, print_table

_TOLERANCE = 0.02


def run_captum(
    model: advlens.Classifier, texts: list[str], outcome: advlens.AttackOutcome, steps: int, batch_tokens: int
) -> list[Tensor]:
    """Return each text's attributions, from length-sorted calls of about `batch_tokens` tokens with frozen weights."""

    def compute_loss(embeddings: Tensor, attention_mask: Tensor, labels: Tensor) -> Tensor:
        return -compute_margins(model.hf(inputs_embeds=embeddings, attention_mask=attention_mask).logits, labels)

    method = IntegratedGradients(compute_loss)
    lengths = list(map(len, outcome.deltas))
    rows_per_call = max(1, batch_tokens * len(texts) // sum(lengths))
    attributions = {}
    with model.frozen():
        # The steps of few texts fill a call, so there is hardly any padding.
        for indices, batch in iterate_sorted_batches(model, texts, max(1, rows_per_call // steps)):
            mask = batch["attention_mask"]
            clean = model.hf.get_input_embeddings()(batch["input_ids"])
            attacked = clean.clone()
            attacked[mask.bool()] += torch.cat([outcome.deltas[index] for index in indices.tolist()]).to(model.device)
            arguments = (mask, outcome.labels[indices].to(model.device))
            values = method.attribute(
                attacked, clean, additional_forward_args=arguments, n_steps=steps, internal_batch_size=rows_per_call
            )
            is_word = batch["special_tokens_mask"] == 0
            for index, text_values, text_is_word in zip(indices.tolist(), values.sum(2), is_word, strict=True):
                attributions[index] = text_values[text_is_word].detach().cpu()
    return [attributions[index] for index in range(len(texts))]


def describe_path(path: str, seconds: float, attributions: list[Tensor], falls: Tensor) -> dict[str, Any]:
    errors = (torch.stack([values.sum() for values in attributions]) / falls - 1).abs()
    return {
        "path": path,
        "seconds": seconds,
        "largest error of a sum": float(errors.max()),
        "texts beyond 2%": int((errors > _TOLERANCE).sum()),
    }


def main(
    model: str,
    source: str,
    texts: int = 32,
    max_length: int = 256,
    eps: float = 0.05,
    steps: tuple[int, ...] = (4, 16, 50),
    peer_batch_tokens: tuple[int, ...] = (1024, 4096),
    repeats: int = 1,
) -> None:
    """Print each path's time without the attack, and how well its attributions sum to the fall in margin.

    Args:
        model: The classifier.
        source: The dataset.
        texts: The number of texts.
        max_length: Tokens per text.
        eps: The relative radius of the attack.
        steps: The numbers of Gauss-Legendre nodes. 4 is advlens's default, and 50 is Captum's.
        peer_batch_tokens: Captum runs with each of these call sizes, and its fastest counts.
        repeats: The shortest of this many times counts.
    """
    classifier = advlens.Classifier.load(model, max_length)
    sample, labels = load_labelled_texts(source, texts)
    outcome = advlens.run_attack(classifier, sample, labels, advlens.PGD(eps=eps))
    attribute = partial(advlens.compute_token_attributions, classifier, sample, labels, deltas=outcome.deltas)
    attribute(steps=1)  # warm-up
    run_captum(classifier, sample[:2], outcome, 2, 1024)

    records = []
    for step_count in steps:
        seconds, table = measure_seconds(partial(attribute, steps=step_count), repeats)
        ours = [torch.tensor(group.to_numpy()) for _, group in table.groupby("row")["attribution"]]
        falls = torch.tensor((table.texts["margin"] - table.texts["attacked_margin"]).to_numpy())
        peer_runs = []
        for batch_tokens in peer_batch_tokens:
            run_peer = partial(run_captum, classifier, sample, outcome, step_count, batch_tokens)
            peer_runs.append(measure_seconds(run_peer, repeats))
        peer_seconds, theirs = min(peer_runs, key=lambda run: run[0])

        differences = []  # a refined text has other nodes than in Captum
        for values, peer_values, fall in zip(ours, theirs, falls, strict=True):
            if abs(peer_values.sum() / fall - 1) < RELATIVE_TOLERANCE:
                differences.append(float((values - peer_values).abs().max() / peer_values.abs().max()))
        record = {"steps": step_count, **describe_path("advlens", seconds, ours, falls)}
        record["gradients per text"] = table.texts["steps"].mean()
        record["largest difference"] = max(differences, default=np.nan)
        records.append(record | {"faster by": peer_seconds / seconds})
        records.append({"steps": step_count, **describe_path("Captum", peer_seconds, theirs, falls)})
    print_table(records)


if __name__ == "__main__":
    auto_cli(main)
