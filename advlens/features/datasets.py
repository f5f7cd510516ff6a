"""The feature datasets of Ilyas et al. (2019) for text, and their controls."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from advlens.attacks.pgd import PGD
from advlens.attacks.robustness import compute_robust_mask, compute_token_change_rate
from advlens.data.embedding_dataset import StoredDataset, write_dataset
from advlens.data.examples import Examples
from advlens.data.tokens import Tokens
from advlens.distributed import track_progress
from advlens.errors import require_minimum, require_positive
from advlens.features.inputs import (
    Perturbation,
    RandomPerturbation,
    RepresentationMatching,
    TargetedPerturbation,
    create_zero_delta,
)
from advlens.metrics import ClassificationMetrics, compute_metrics
from advlens.models.classifier import Classifier
from advlens.statistics import Estimate, estimate_proportion

_SHARD_TOKENS = 2**17
_INSPECTED_TEXT_COUNT = 200  # of each dataset, for `source_agreement` and `token_change_rate`


@dataclass(frozen=True, eq=False)
class DatasetSpec:
    """How to build one dataset."""

    name: str
    source: Literal["standard", "robust"]  # the model that embeds and perturbs the texts
    examples: Examples  # the texts to perturb, with the labels to store
    perturbation: Perturbation


@dataclass(frozen=True, eq=False)
class DatasetEvaluation:
    """The measurements of one dataset, and of the new model that was trained on it."""

    metrics: ClassificationMetrics  # of the new model on the test texts
    robust_accuracy: Estimate  # of the new model
    source_agreement: float  # the fraction of stored labels that the source model predicts
    token_change_rate: float  # the fraction of stored tokens whose nearest vocabulary embedding changed


@dataclass
class FeatureDatasets:
    """Builds each dataset from a source model, and evaluates a new model that is trained on it.

    Args:
        attack: Creates D_rand and D_det.
        other_eps: More radii at which to create those two.
        match_steps: Gradient steps that create D_R and D_NR.
        test_attack: Measures the robust accuracy of the new models.
        attacked: The number of test texts for `test_attack`.
        encoder: The pretrained model from which the new models start. The default is the standard run's.
        epochs: Training epochs of each new model.
        learning_rate: The learning rate of each new model.
        seed: Seeds the labels, the pairing of texts and the training.
    """

    attack: PGD = PGD("linf", 0.2, steps=6)  # noqa: RUF009 (it is immutable)
    other_eps: tuple[float, ...] = ()
    match_steps: int = 20
    test_attack: PGD = PGD()  # noqa: RUF009
    attacked: int = 300
    encoder: str | None = None
    epochs: int = 3
    learning_rate: float = 5e-4
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive("datasets.attack.eps", self.attack.eps)
        for eps in self.other_eps:
            require_positive("datasets.other_eps", eps)
        require_minimum("datasets.match_steps", self.match_steps, minimum=1)
        require_minimum("datasets.attacked", self.attacked, minimum=1)
        require_minimum("datasets.epochs", self.epochs, minimum=1)
        require_positive("datasets.learning_rate", self.learning_rate)

    def create_specs(self, training_examples: Examples, class_count: int) -> list[DatasetSpec]:
        """Return the specification of each dataset and control, for a whole training split."""
        generator = torch.Generator().manual_seed(self.seed)
        example_count = len(training_examples)
        shuffled_examples = training_examples[torch.randperm(example_count, generator=generator)]
        unrelated_examples = replace(shuffled_examples, labels=training_examples.labels, rows=training_examples.rows)
        matching = RepresentationMatching(training_examples, self.match_steps)
        specs = [
            DatasetSpec("D", "standard", training_examples, create_zero_delta),
            DatasetSpec("D_R", "robust", unrelated_examples, matching),
            DatasetSpec("D_NR", "standard", unrelated_examples, matching),
        ]

        random_labels = torch.randint(class_count, (example_count,), generator=generator)
        specs += self._create_relabelled_specs("D_rand", replace(training_examples, labels=random_labels))
        shifted_labels = (training_examples.labels + 1) % class_count
        specs += self._create_relabelled_specs("D_det", replace(training_examples, labels=shifted_labels))
        return specs

    def build_dataset(
        self, spec: DatasetSpec, model: Classifier, output_directory: Path, provenance: dict[str, Any]
    ) -> None:
        """Perturb the texts of `spec` with its source `model`, and store them with the JSON values `provenance`."""
        provenance = provenance | {
            "dataset": spec.name,
            "source": spec.source,
            "classes": model.label_names,
            "options": repr(self),
        }
        with model.frozen(), model.cache_weights():
            write_dataset(output_directory, _generate_shards(spec, model), model.table, provenance)

    def evaluate_dataset(
        self, dataset: StoredDataset, source_model: Classifier, new_model: Classifier, test_examples: Examples
    ) -> DatasetEvaluation:
        """Compare `dataset` with its `source_model`, and test the `new_model` that was trained on it."""
        shuffled_indices = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(0))
        sample = dataset[shuffled_indices[:_INSPECTED_TEXT_COUNT]]

        def predict_batch(tokens: Tokens, indices: Tensor) -> Tensor:
            return source_model(sample[indices].to(source_model.device).embeddings, tokens).argmax(1)

        source_predictions = source_model.map_batches(predict_batch, sample.tokens, "Scoring")
        device_sample = sample.to(source_model.device)
        assert device_sample.embeddings is not None
        with source_model.frozen():
            delta = device_sample.embeddings - source_model.embed(device_sample.tokens)
            token_change_rate = compute_token_change_rate(source_model, device_sample.tokens, delta)

        metrics = compute_metrics(new_model.logits(test_examples.tokens), test_examples.labels)
        robust_mask = compute_robust_mask(new_model, test_examples.sample(self.attacked), self.test_attack)
        return DatasetEvaluation(
            metrics=metrics,
            robust_accuracy=estimate_proportion(robust_mask),
            source_agreement=estimate_proportion(source_predictions == sample.labels).value,
            token_change_rate=token_change_rate,
        )

    def _create_relabelled_specs(self, name: str, examples: Examples) -> list[DatasetSpec]:
        specs = [
            DatasetSpec(f"{name}_unperturbed", "standard", examples, create_zero_delta),
            DatasetSpec(f"{name}_noise", "standard", examples, RandomPerturbation(self.attack)),
        ]
        for eps in dict.fromkeys([self.attack.eps, *self.other_eps]):
            suffix = "" if eps == self.attack.eps else f"_eps_{eps:g}"
            perturbation = TargetedPerturbation(self.attack.replace_eps(eps))
            specs.append(DatasetSpec(f"{name}{suffix}", "standard", examples, perturbation))
            specs.append(DatasetSpec(f"{name}_robust{suffix}", "robust", examples, perturbation))
        return specs


def _generate_shards(spec: DatasetSpec, model: Classifier) -> Iterator[Examples]:
    """Yield the examples of `spec` with their perturbed embeddings, on the CPU, one shard at a time."""

    def perturb_slice(batch: Examples, tokens: Tokens, indices: Tensor) -> Tensor:
        delta = spec.perturbation(model, batch[indices].to(model.device))
        return (model.embed(tokens) + delta).cpu()

    with track_progress(f"Building {spec.name}", total=len(spec.examples), unit="text") as progress:
        for shard_indices in spec.examples.tokens.packing.split_batches(_SHARD_TOKENS):
            shard = spec.examples[shard_indices]
            batches = model.split_batches(shard.tokens)
            embeddings = []
            for indices in batches:
                batch = shard[indices]
                embeddings += model.map_within_memory(partial(perturb_slice, batch), batch.tokens)
                progress.count += len(batch)
            yield replace(shard[torch.cat(batches)], embeddings=torch.cat(embeddings))
