"""The accuracy probe."""

from collections import Counter

import pandas as pd

from advlens.evaluation import Evaluation
from advlens.measurements.base import Measurement
from advlens.metrics import ClassificationMetrics, compute_metrics, find_label_permutation
from advlens.results.classes import build_class_table
from advlens.results.result import Paired, Result

_MAX_LISTED_LABEL_COUNT = 5


class AccuracyMeasurement(Measurement):
    """Accuracy, macro-F1 and AUC on held-out texts, with checks for a constant prediction and for permuted labels.

    Args:
        samples: The number of held-out texts. 0 disables the probe, and null uses all.
    """

    id = "accuracy"
    title = "Accuracy"

    def __init__(self, samples: int | None = None, every_n_epochs: int = 1, prefix: str = "") -> None:
        super().__init__(samples, every_n_epochs, prefix)

    def measure(self, evaluation: Evaluation) -> Result:
        examples = evaluation.examples(self.samples)
        logits = evaluation.logits(self.samples)
        label_names = evaluation.model.label_names
        predictions = pd.DataFrame(
            {
                "row": examples.rows.numpy(),
                "label": examples.labels.numpy(),
                "prediction": logits.argmax(1).numpy(),
                "confidence": logits.softmax(1).amax(1).numpy(),
            }
        )
        if examples.labels_are_predictions:
            note = _describe_predictions(predictions["prediction"].tolist(), label_names)
            return Result(tables={"predictions": predictions.drop(columns="label")}, notes=[note])

        metrics = compute_metrics(logits, examples.labels)
        predictions["correct"] = metrics.correct.numpy()
        class_table = build_class_table(examples.labels.numpy(), label_names, {"accuracy": metrics.correct.numpy()})
        warnings = []
        if permutation := find_label_permutation(logits, examples.labels):
            warnings.append(_format_permutation_warning(permutation, label_names))
        elif metrics.collapsed:
            warnings.append(_format_collapse_warning(metrics, label_count=len(examples.labels.unique())))
        return Result(
            scalars={
                **metrics.accuracy.to_columns("accuracy"),
                "f1": metrics.f1,
                "auc": metrics.auc,
                "top_class_share": metrics.top_class_share,
                "collapsed": metrics.collapsed,
            },
            tables={"predictions": predictions, "class_accuracy": class_table},
            paired={"clean accuracy": Paired("predictions", "correct", id="accuracy")},
            warnings=warnings,
            notes=[f"On {len(examples):,} texts. Always predicting the largest class scores {examples.chance:.1%}."],
            label_columns={"class_accuracy": ["class"]},
        )


def _describe_predictions(predictions: list[int], label_names: list[str]) -> str:
    counts = Counter(predictions)
    clauses = []
    for label, count in counts.most_common(_MAX_LISTED_LABEL_COUNT):
        clauses.append(f"{label_names[label]!r} for {count:,}")
    if len(counts) > _MAX_LISTED_LABEL_COUNT:
        clauses.append(f"and {len(counts) - _MAX_LISTED_LABEL_COUNT} other classes for the rest")
    return f"Accuracy needs labels. Of {len(predictions):,} texts, the model predicts {', '.join(clauses)}."


def _format_permutation_warning(permutation: dict[int, int], label_names: list[str]) -> str:
    mappings = []
    for label, prediction in sorted(permutation.items())[:_MAX_LISTED_LABEL_COUNT]:
        mappings.append(f"{label_names[label]!r} as {label_names[prediction]!r}")
    if len(permutation) > _MAX_LISTED_LABEL_COUNT:
        mappings.append(f"and {len(permutation) - _MAX_LISTED_LABEL_COUNT} more classes likewise")
    return (
        f"The labels appear to be in another order than the model's outputs: it predicts {', '.join(mappings)}. "
        "Set data.classes to the data's labels in the order of the model's outputs."
    )


def _format_collapse_warning(metrics: ClassificationMetrics, label_count: int) -> str:
    if label_count == 1:
        return (
            f"Every text has the same label, and the model predicts one other class for {metrics.top_class_share:.0%} "
            "of them. Either data.classes is in the wrong order, or the model's prediction is constant."
        )
    return (
        f"The model has collapsed: it predicts one class for {metrics.top_class_share:.0%} of texts. "
        "An attack cannot change a constant prediction, so its robust accuracy does not indicate robustness."
    )
