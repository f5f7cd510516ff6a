"""The attack ensemble against pyautoattack's APGD, the minimum radii against adv-lib's FMN, and the probe's cost."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from adv_lib.attacks import fmn
from jsonargparse import auto_cli
from pyautoattack.autopgd_base import APGDAttack, APGDAttack_targeted
from torch import Tensor, nn

import advlens
from advlens.attacks.robustness import compute_robust_mask
from advlens.data.examples import Examples
from benchmarks.timing import iterate_sorted_batches, measure_seconds, print_table
from callbacks import RobustnessProbe
from datamodules import TextDataModule

_PEER_STEPS = 100  # AutoAttack's standard
_UNIT_INTERVAL_WIDTH = 16  # in standard deviations of the embedding matrix, so that [0, 1] clips no perturbation
_MIN_DLR_CLASSES = 4


class UnitIntervalClassifier(nn.Module):
    """One padded batch as a function of inputs in [0, 1], where 0.5 is the clean text.

    The peers pass subsets of the batch, so the first position, a special token that no attack may change, carries each
    text's index: the logits ignore it, and its gradient is zero.
    """

    def __init__(self, model: advlens.Classifier, batch: Any) -> None:
        super().__init__()
        self.hf = model.hf
        self.width = _UNIT_INTERVAL_WIDTH * float(model.table.std())
        self.clean = self.hf.get_input_embeddings()(batch["input_ids"])
        self.is_editable = ~batch["special_tokens_mask"].bool()[..., None]
        self.masks = {name: batch[name] for name in ("attention_mask", "token_type_ids") if name in batch}
        bit_count = len(self.clean).bit_length()
        self.bit_values = 2 ** torch.arange(bit_count, device=model.device)
        self.inputs = torch.full_like(self.clean, 0.5)
        indices = torch.arange(len(self.clean), device=model.device)
        self.inputs[:, 0, :bit_count] = (indices[:, None] & self.bit_values).bool().float()

    def forward(self, inputs: Tensor) -> Tensor:
        indices = ((inputs[:, 0, : len(self.bit_values)] > 0.5) * self.bit_values).sum(1)
        embeddings = self.clean[indices] + (inputs - 0.5) * self.width * self.is_editable[indices]
        masks = {name: mask[indices] for name, mask in self.masks.items()}
        return self.hf(inputs_embeds=embeddings, **masks).logits


class TargetedMarginAPGD(APGDAttack_targeted):
    """The targeted DLR loss needs four classes. With fewer, its numerator remains: the margin."""

    def dlr_loss_targeted(self, logits: Tensor, labels: Tensor) -> Tensor:
        return (logits.gather(1, self.y_target[:, None]) - logits.gather(1, labels[:, None]))[:, 0]


def iterate_peer_batches(
    model: advlens.Classifier, examples: Examples, batch_size: int
) -> Iterator[tuple[Tensor, UnitIntervalClassifier, Tensor]]:
    for indices, batch in iterate_sorted_batches(model, examples.texts, batch_size):
        yield indices, UnitIntervalClassifier(model, batch).eval(), examples.labels[indices].to(model.device)


def compute_peer_robust_mask(model: advlens.Classifier, examples: Examples, eps: float, batch_size: int) -> Tensor:
    """Run APGD-CE, and then APGD-T on the unbroken texts, with the settings of AutoAttack's standard version."""
    class_count = len(model.label_names)
    options = {"n_iter": _PEER_STEPS, "eps": eps / _UNIT_INTERVAL_WIDTH, "device": model.device}
    targeted_class = APGDAttack_targeted if class_count >= _MIN_DLR_CLASSES else TargetedMarginAPGD
    is_robust = torch.zeros(len(examples), dtype=torch.bool)
    for indices, classifier, labels in iterate_peer_batches(model, examples, batch_size):
        targeted = targeted_class(classifier, n_target_classes=min(9, class_count - 1), **options)
        is_unbroken = classifier(classifier.inputs).argmax(1) == labels
        for attack in (APGDAttack(classifier, **options), targeted):
            if is_unbroken.any():
                adversarial = attack.perturb(classifier.inputs[is_unbroken], labels[is_unbroken])
                is_unbroken[is_unbroken.clone()] = classifier(adversarial).argmax(1) == labels[is_unbroken]
        is_robust[indices] = is_unbroken.cpu()
    return is_robust


def compute_peer_radii(model: advlens.Classifier, examples: Examples, steps: int, batch_size: int) -> Tensor:
    radii = torch.zeros(len(examples))
    for indices, classifier, labels in iterate_peer_batches(model, examples, batch_size):
        adversarial = fmn(classifier, classifier.inputs, labels, math.inf, steps=steps, α_init=10)  # adv-lib's L∞ value
        norms = (adversarial - classifier.inputs).flatten(1).abs().amax(1) * _UNIT_INTERVAL_WIDTH
        radii[indices] = norms.where(classifier(adversarial).argmax(1) != labels, math.inf).cpu()
    return radii


def load_run(run: str, text_count: int) -> tuple[advlens.Classifier, Examples]:
    """Return the model of a run directory, and a stratified sample of its test split."""
    options = advlens.Run(run).config["data"]
    model = advlens.Classifier.load(run, options["max_length"]).requires_grad_(False)
    data = TextDataModule(**options)
    data.setup("test")
    table = data.tables["test"]
    examples = model.create_examples(list(table.text), list(table.label)).sample(text_count)
    model.logits(examples.tokens)
    return model, examples


def accuracy(runs: list[str], texts: int = 100, remaining_fraction: float = 0.25, batch_size: int = 50) -> None:
    """Compare robust accuracy, at the ε at which the minimum radii leave `remaining_fraction` of the texts."""
    for run in runs:
        compare_accuracy(run, texts, remaining_fraction, batch_size)


def compare_accuracy(run: str, text_count: int, remaining_fraction: float, batch_size: int) -> None:
    model, examples = load_run(run, text_count)
    minimum_radii = advlens.compute_minimum_radii(model, examples.texts, examples.labels, steps=5, targets=0)
    eps = float(f"{minimum_radii.quantile(1 - remaining_fraction):.2g}")
    paths = {
        "AttackEnsemble": lambda: compute_robust_mask(model, examples, advlens.AttackEnsemble(eps=eps)),
        "PGD": lambda: compute_robust_mask(model, examples, advlens.PGD(eps=eps)),
        "pyautoattack": lambda: compute_peer_robust_mask(model, examples, eps, batch_size),
    }
    records = []
    for name, function in paths.items():
        seconds, is_robust = measure_seconds(function)
        robust_accuracy = float(is_robust.float().mean())
        records.append({"run": run, "eps": eps, "path": name, "robust accuracy": robust_accuracy, "seconds": seconds})
    print_table(records)


def radii(runs: list[str], texts: int = 100, peer_steps: int = _PEER_STEPS, batch_size: int = 50) -> None:
    """Compare the minimum L∞ radii of the correctly classified texts among `texts`."""
    for run in runs:
        compare_radii(run, texts, peer_steps, batch_size)


def compare_radii(run: str, text_count: int, peer_steps: int, batch_size: int) -> None:
    model, examples = load_run(run, text_count)
    examples = examples[(model.logits(examples.tokens).argmax(1) == examples.labels).nonzero()[:, 0]]
    paths = {
        "advlens": lambda: advlens.compute_minimum_radii(model, examples.texts, examples.labels),
        "adv-lib FMN": lambda: compute_peer_radii(model, examples, peer_steps, batch_size),
    }
    records = []
    for name, function in paths.items():
        seconds, values = measure_seconds(function)
        counts = {"texts": len(values), "unbroken": int(values.isinf().sum())}
        records.append({"run": run, "path": name, **counts, "median": float(values.median()), "seconds": seconds})
    print_table(records)


def cost(run: str, texts: int = 500, eps: float = 0.05) -> None:
    """Time the ensemble against PGD, and the default probe against the probe with PGD and no checks."""
    model, examples = load_run(run, texts)

    def run_attack(attack: advlens.EmbeddingAttack) -> float:
        return float(compute_robust_mask(model, examples, attack).float().mean())

    def run_probe(probe: RobustnessProbe, split: str) -> float:
        return probe.measure(advlens.Evaluation(model, examples, split=split)).scalars["robust_accuracy"]

    paths = {
        "PGD": lambda: run_attack(advlens.PGD(eps=eps)),
        "AttackEnsemble": lambda: run_attack(advlens.AttackEnsemble(eps=eps)),
        "probe with PGD": lambda: run_probe(RobustnessProbe(samples=None, attack=advlens.PGD(eps=eps)), "val"),
        "default probe": lambda: run_probe(RobustnessProbe(eps, samples=None), "val"),
        "default probe with checks": lambda: run_probe(RobustnessProbe(eps, samples=None), "test"),
    }
    records = []
    for name, function in paths.items():
        seconds, robust_accuracy = measure_seconds(function)
        records.append({"path": name, "texts": len(examples), "robust accuracy": robust_accuracy, "seconds": seconds})
    print_table(records)


if __name__ == "__main__":
    auto_cli([accuracy, radii, cost])
