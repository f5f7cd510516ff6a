"""Perturbations and their SVD on a pretrained model: advlens against the usual loop and the best plain loop."""

from functools import partial
from typing import Any

import torch
from jsonargparse import auto_cli
from torch import Tensor

import advlens
from benchmarks.plain_loops import fit_plain_subspace, run_plain_attack
from benchmarks.timing import (
    TINY,
    encode_padded,
    iterate_sorted_batches,
    load_labelled_texts,
    measure_seconds,
    print_table,
)

ATTACK = advlens.PGD(eps=0.05, steps=10)
_USUAL_BATCH_SIZE = 8


def run_usual_loop(model: Any, texts: list[str], labels: Tensor) -> Tensor:
    """Pad to the full length, call `backward()`, stack the perturbations and take their SVD."""
    stack = []
    for indices in torch.arange(len(texts)).split(_USUAL_BATCH_SIZE):
        batch = encode_padded(model, [texts[index] for index in indices], padding="max_length")
        delta = run_plain_attack(model.hf, batch, labels[indices], ATTACK, weight_gradients=True)
        stack.append(delta[batch["special_tokens_mask"] == 0])
    return torch.linalg.svd(torch.cat(stack), full_matrices=False).Vh.cpu()


def run_best_loop(model: Any, texts: list[str], labels: Tensor, batch_size: int) -> Tensor:
    with model.frozen():
        return fit_plain_subspace(model.hf, iterate_sorted_batches(model, texts, batch_size), labels, ATTACK)


def main(model: str = TINY, texts: int = 200, source: str = "demo", repeats: int = 1) -> None:
    """Time a 10-step attack and the SVD at 512 tokens, tokenising included. The best loop tries three batch sizes."""
    torch.manual_seed(0)
    classifier = advlens.Classifier.load(model, 512, classes=2)
    reviews, labels = load_labelled_texts(source, texts)
    label_tensor = torch.tensor(labels, device=classifier.device)
    advlens.fit_subspace(classifier, reviews[:2], labels[:2], advlens.PGD(steps=1))
    seconds, subspace = measure_seconds(lambda: advlens.fit_subspace(classifier, reviews, labels, ATTACK), repeats)

    peers = {"usual loop": run_usual_loop}
    for batch_size in (1, 4, 16) if classifier.device.type == "cpu" else (16, 32, 64):
        if batch_size <= texts:
            peers[f"best loop, batch {batch_size}"] = partial(run_best_loop, batch_size=batch_size)
    records = [{"path": "advlens", "seconds": seconds}]
    for name, run_peer in peers.items():
        peer_seconds, basis = measure_seconds(partial(run_peer, classifier, reviews, label_tensor), repeats)
        record = {"path": name, "seconds": peer_seconds, "advlens is faster by": peer_seconds / seconds}
        records.append(record | {"top direction's cosine": abs(float(basis[0] @ subspace.basis[0]))})
    print_table(records)


if __name__ == "__main__":
    auto_cli(main)
