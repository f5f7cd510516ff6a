"""What `run.json` records about the data: fingerprints, and sentences on how the texts are scored."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any, Literal

from advlens.data.classes import normalize_label
from advlens.data.folds import FOLD_COUNT
from advlens.text.segments import Text

FitData = Literal["train", "fit_source", "folds"]


def compute_json_digest(*parts: object) -> str:
    """Return a 128-bit hexadecimal digest of JSON-serialisable `parts`. Stored fingerprints depend on it."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def compute_split_fingerprint(texts: Iterable[Text], labels: Iterable[Any]) -> str:
    """Return the digest by which `compare` recognises runs on the same `texts` and `labels`, in the same order."""
    label_list = list(labels)
    label_keys = {label: normalize_label(label) for label in set(label_list)}  # format 1 hashed case-folded labels
    return compute_json_digest(list(texts), [label_keys[label] for label in label_list])


def describe_scoring(labels_are_predictions: bool, fit_data: FitData | None) -> dict[str, Any]:
    """Return the entries `labels_are_predictions`, `fitted_on` and `notes` of a run's `data`.

    Args:
        labels_are_predictions: The scored texts have no labels.
        fit_data: The texts on which subspaces are fitted, or None if the command fits none.
    """
    notes = []
    if labels_are_predictions:
        notes.append(
            "The texts have no labels, so attacks start from the model's predictions. Accuracy is unknown; "
            "prediction stability, the fraction of predictions that stay the same, replaces it in the stored tables."
        )
    if fit_data == "folds":
        notes.append(
            f"Subspaces are cross-fitted: each of {FOLD_COUNT} folds of the texts is scored with a basis from the "
            "other folds."
        )
    elif fit_data == "fit_source":
        notes.append("Subspaces are fitted on separate texts, without copies of the scored ones.")
    return {"labels_are_predictions": labels_are_predictions, "fitted_on": fit_data, "notes": notes}
