"""Inputs whose words indicate one class and whose non-robust features indicate another."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from advlens.attacks.pgd import PGD
from advlens.data.examples import Examples
from advlens.data.tokens import Tokens
from advlens.distributed import map_all_shards
from advlens.errors import require, require_minimum, require_positive
from advlens.features.inputs import RandomPerturbation, TargetedPerturbation, create_zero_delta
from advlens.models.classifier import Classifier
from advlens.results.result import Chart, Result
from advlens.statistics import estimate_proportion

_MODEL_NAMES = ("standard", "robust")
_STANDARD_FEATURES = "the standard model's features"
_PREDICTION_COLUMNS = ["added", "row", "words_say", "features_say", *_MODEL_NAMES]


@dataclass
class Frankenstein:
    """Adds one model's features of a wrong class to real texts, and records the predictions of both models.

    Args:
        attack: Adds the features of the next class to each text.
        shown: The number of examples in the report.
    """

    attack: PGD = PGD()  # noqa: RUF009 (it is immutable)
    shown: int = 8

    def __post_init__(self) -> None:
        require_positive("frankenstein.attack.eps", self.attack.eps)
        require_minimum("frankenstein.shown", self.shown, minimum=0)

    def compute_result(self, models: Mapping[str, Classifier], test_examples: Examples) -> Result:
        """Perturb the texts that both models predict correctly. Each model adds the perturbation to its embeddings.

        Args:
            models: The "standard" and the "robust" model, on one device, with the same tokenizer and labels.
            test_examples: Labelled texts.
        """
        is_correct = torch.ones(len(test_examples), dtype=torch.bool)
        for model in models.values():
            is_correct &= model.logits(test_examples.tokens).argmax(1) == test_examples.labels
        require(is_correct.any(), f"none of the {len(test_examples)} test texts is predicted correctly by both models")
        examples = test_examples[is_correct.nonzero()[:, 0]]
        standard_model = models["standard"]

        def predict_slice(batch_indices: Tensor, _: Tokens, slice_indices: Tensor) -> list[dict[str, Any]]:
            return self._predict_perturbed(models, examples, batch_indices[slice_indices])

        def predict_batch(indices: Tensor) -> list[dict[str, Any]]:
            slices = standard_model.map_within_memory(partial(predict_slice, indices), examples.tokens.select(indices))
            return list(itertools.chain.from_iterable(slices))

        with standard_model.frozen(), models["robust"].frozen():
            batches = map_all_shards(predict_batch, standard_model.split_batches(examples.tokens), "Perturbing")
        records = itertools.chain.from_iterable(batches)
        return self._build_result(pd.DataFrame(records, columns=[*_PREDICTION_COLUMNS, "nearest_text"]))

    def _predict_perturbed(
        self, models: Mapping[str, Classifier], examples: Examples, indices: Tensor
    ) -> list[dict[str, Any]]:
        """Return one record for each perturbation of each of `examples[indices]`."""
        standard_model = models["standard"]
        label_names = standard_model.label_names
        original = examples[indices]
        target_labels = (original.labels + 1) % len(label_names)
        batch = replace(original, labels=target_labels).to(standard_model.device)
        deltas = {
            _STANDARD_FEATURES: TargetedPerturbation(self.attack)(standard_model, batch),
            "the robust model's features": TargetedPerturbation(self.attack)(models["robust"], batch),
            "noise of the same size": RandomPerturbation(self.attack)(standard_model, batch),
            "nothing": create_zero_delta(standard_model, batch),
        }

        records = []
        for condition, delta in deltas.items():
            class_columns = {"words_say": original.labels.tolist(), "features_say": target_labels.tolist()}
            for model_name, model in models.items():
                class_columns[model_name] = model(model.embed(batch.tokens) + delta, batch.tokens).argmax(1).tolist()
            for position, row in enumerate(original.rows.tolist()):
                record = {"added": condition, "row": row}
                for column, class_indices in class_columns.items():
                    record[column] = label_names[class_indices[position]]
                if condition == _STANDARD_FEATURES and indices[position] < self.shown:
                    record["nearest_text"] = _decode_nearest_tokens(standard_model, batch.tokens, delta, position)
                records.append(record)
        return records

    def _build_result(self, predictions: pd.DataFrame) -> Result:
        rate_records = []
        scalars = {}
        for condition, group in predictions.groupby("added", sort=False):
            for model_name in _MODEL_NAMES:
                feature_rate = estimate_proportion(group[model_name] == group.features_say)
                word_rate = estimate_proportion(group[model_name] == group.words_say)
                record = {"added": condition, "model": model_name, **feature_rate.to_columns("follows_features")}
                rate_records.append(record | {"follows_words": word_rate.value, "n": len(group)})
                if condition == _STANDARD_FEATURES:
                    scalars[f"{model_name}/follows_features"] = feature_rate.value
                    scalars[f"{model_name}/follows_words"] = word_rate.value

        text_count = (predictions.added == _STANDARD_FEATURES).sum()
        chart = Chart(
            table="frankenstein",
            x="added",
            y="follows_features",
            series="model",
            y_label="predictions of the added class",
        )
        return Result(
            scalars=scalars,
            tables={
                "frankenstein": pd.DataFrame(rate_records),
                "verdicts": predictions[_PREDICTION_COLUMNS],
                "examples": predictions.dropna(subset="nearest_text").drop(columns=["added", "row"]),
            },
            figures={"frankenstein": chart},
            summary="Where the words indicate one class and the standard model's features another, the standard model "
            f"follows the features in {scalars['standard/follows_features']:.1%} of {text_count:,} texts, "
            f"and the robust model in {scalars['robust/follows_features']:.1%}.",
            notes=[f"The features are added by {self.attack}, to texts that both models predict correctly."],
            shown=["frankenstein", "examples"],
            private=["examples"],
            label_columns={
                "frankenstein": ["added", "model"],
                "verdicts": ["added", "words_say", "features_say", *_MODEL_NAMES],
            },
        )


def _decode_nearest_tokens(model: Classifier, tokens: Tokens, delta: Tensor, example_index: int) -> str:
    """Return the text of the vocabulary tokens nearest to one example's perturbed embeddings."""
    _, token_indices = tokens.packing.select(torch.tensor([example_index]))
    embeddings = (model.embed(tokens) + delta)[token_indices]
    return model.tokenizer.backend.decode(model.find_nearest_tokens(embeddings).tolist())
