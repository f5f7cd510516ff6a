"""Robust accuracy over five ε against foolbox, and the projection sweep against a plain sorted-batch loop."""

import itertools
from typing import Any

import foolbox
import torch
from jsonargparse import auto_cli
from torch import Tensor, nn

import advlens
from advlens.linalg import sample_random_basis
from advlens.subspace.projection import MODES, get_default_ks, make_projection
from benchmarks.timing import iterate_sorted_batches, load_labelled_texts, measure_seconds, print_table
from callbacks import RobustnessProbe

RADII = (0.01, 0.02, 0.05, 0.1, 0.2)


class EmbeddingClassifier(nn.Module):
    """One batch as a function of its embeddings. Special tokens and padding stay clean, as they do in advlens."""

    def __init__(self, hf: Any, batch: Any) -> None:
        super().__init__()
        self.hf = hf
        self.attention_mask = batch["attention_mask"]
        self.clean = hf.get_input_embeddings()(batch["input_ids"])
        self.is_editable = ~batch["special_tokens_mask"].bool()[..., None]

    def forward(self, embeddings: Tensor) -> Tensor:
        inputs = embeddings.where(self.is_editable, self.clean)
        return self.hf(inputs_embeds=inputs, attention_mask=self.attention_mask).logits


def measure_foolbox_curve(model: Any, texts: list[str], labels: Tensor, batch_size: int) -> list[float]:
    attack = foolbox.attacks.LinfPGD(steps=10, rel_stepsize=0.25, random_start=False)
    radii = [eps * float(model.table.std()) for eps in RADII]
    successes = []
    for indices, batch in iterate_sorted_batches(model, texts, batch_size):
        classifier = EmbeddingClassifier(model.hf, batch).eval()
        victim = foolbox.PyTorchModel(classifier, bounds=(-100, 100), device=model.device)
        successes.append(attack(victim, classifier.clean, labels[indices], epsilons=radii)[2])
    return (1 - torch.cat(successes, 1).float().mean(1)).tolist()


def time_curve(model: Any, texts: list[str], labels: list[int], batch_size: int) -> None:
    probe = RobustnessProbe(0.05, RADII, samples=None)
    seconds, result = measure_seconds(
        lambda: probe.measure(advlens.Evaluation(model, model.create_examples(texts, labels)))
    )
    label_tensor = torch.tensor(labels, device=model.device)
    measurements = {
        "advlens": (seconds, result.tables["robustness"].accuracy[1:]),
        "foolbox": measure_seconds(lambda: measure_foolbox_curve(model, texts, label_tensor, batch_size)),
    }
    records = []
    for name, (duration, curve) in measurements.items():
        accuracies = dict(zip(map(str, RADII), curve, strict=True))
        records.append({"path": name, "seconds": duration, "ratio": duration / seconds, **accuracies})
    print_table(records)


def time_projections(model: Any, texts: list[str], batch_size: int) -> None:
    basis = sample_random_basis(model.table.shape[1], 0)
    points = itertools.product(MODES, get_default_ks(len(basis)))
    projections = [make_projection(basis[:k], mode) for mode, k in points]

    def sweep() -> Tensor:
        tokens = model.tokenize(texts)
        return torch.stack([model.logits(tokens, projection).argmax(1) for projection in projections])

    @torch.inference_mode()
    def sweep_plainly() -> Tensor:
        predictions = torch.empty(len(projections), len(texts), dtype=torch.int64)
        for indices, batch in iterate_sorted_batches(model, texts, batch_size):
            classifier = EmbeddingClassifier(model.hf, batch)
            for row, projection in enumerate(projections):
                predictions[row, indices] = classifier(projection(classifier.clean)).argmax(1).cpu()
        return predictions

    seconds, predictions = measure_seconds(sweep)
    peer_seconds, expected = measure_seconds(sweep_plainly)
    timing = {"advlens": seconds, "plain loop": peer_seconds, "faster by": peer_seconds / seconds}
    agreement = float((predictions == expected).float().mean())
    print_table([{"projections": len(projections), **timing, "equal predictions": agreement}])


def main(model: str, source: str = "demo", texts: int = 200, max_length: int = 512, batch_size: int = 8) -> None:
    """Both peers get sorted batches of `batch_size` texts, and frozen weights."""
    classifier = advlens.Classifier.load(model, max_length).requires_grad_(False)
    reviews, labels = load_labelled_texts(source, texts)
    classifier.logits(reviews[:2])
    time_curve(classifier, reviews, labels, batch_size)
    time_projections(classifier, reviews, batch_size)


if __name__ == "__main__":
    auto_cli(main)
