"""Attacking any number of texts, with each text's outcome and perturbation in input order."""

__lazy_modules__ = ["pandas"]

import html
from collections.abc import Sequence
from dataclasses import dataclass, fields

import pandas as pd
import torch
from torch import Tensor

from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.objectives import compute_margins
from advlens.attacks.pgd import PGD
from advlens.data.examples import Examples, Labels
from advlens.distributed import map_all_shards
from advlens.errors import require
from advlens.models.classifier import Classifier
from advlens.models.edits import LayerDeltas
from advlens.models.layer_split import split_at_layer
from advlens.models.logit_model import LogitModel
from advlens.text.display import MAX_DISPLAYED_TEXTS, create_text_columns, wrap_html
from advlens.text.segments import Text

_MAX_DISPLAYED_CHARACTERS = 100


@dataclass(frozen=True, eq=False, repr=False)
class AttackOutcome:
    """The strongest perturbation that an attack found for each text. All values are on the CPU, in input order.

    Attributes:
        attack: The attack.
        examples: The attacked `texts`, with their `labels`, `tokens` and `rows`.
        label_names: The model's class names, by index.
        clean_logits: The logits without a perturbation, shape (texts, classes).
        success: Whether the text is misclassified under the attack, shape (texts,). That includes the texts that are
            misclassified without it, and those whose loss or gradient was not finite.
        predictions: The class index under the attack, shape (texts,).
        margins: The label's logit minus the largest other logit under the attack, shape (texts,).
        norms: The largest norm of a token's perturbation, in embedding units, shape (texts,).
        deltas: Each text's perturbation in embedding units, shape (tokens, dim), zero at special tokens.
            `model.logits(texts, deltas=deltas)` scores the texts under them. At a hidden layer special tokens move too,
            and `model` is the result of `split_at_layer`.
    """

    attack: EmbeddingAttack
    examples: Examples
    label_names: list[str]
    clean_logits: Tensor
    success: Tensor
    predictions: Tensor
    margins: Tensor
    norms: Tensor
    deltas: LayerDeltas

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def labels(self) -> Tensor:
        """The class indices that the attack moved away from, shape (texts,)."""
        return self.examples.labels

    @property
    def clean_predictions(self) -> Tensor:
        """The class index without a perturbation, shape (texts,)."""
        return self.clean_logits.argmax(1)

    @property
    def clean_margins(self) -> Tensor:
        """The label's logit minus the largest other logit without a perturbation, shape (texts,)."""
        return compute_margins(self.clean_logits, self.labels)

    @property
    def clean_accuracy(self) -> float:
        """The fraction of texts that are classified as their label without a perturbation."""
        return float((self.clean_predictions == self.labels).double().mean())

    @property
    def robust_accuracy(self) -> float:
        """The fraction of texts that are classified as their label under the attack."""
        return float((~self.success).double().mean())

    def to_frame(self) -> pd.DataFrame:
        """Return one row per text, with class indices, margins in logits, `success` and `norm` in embedding units."""
        columns = {
            "label": self.labels,
            "prediction": self.clean_predictions,
            "attacked_prediction": self.predictions,
            "margin": self.clean_margins,
            "attacked_margin": self.margins,
            "success": self.success,
            "norm": self.norms,
        }
        table = pd.DataFrame({"row": self.examples.rows.numpy(), **create_text_columns(self.examples.texts)})
        return table.assign(**{name: values.numpy() for name, values in columns.items()})

    def __repr__(self) -> str:
        names = ", ".join(item.name for item in fields(self))
        return f"<AttackOutcome: {self._format_summary()} Fields: {names}>"

    def _repr_html_(self) -> str:
        table = self.to_frame().head(MAX_DISPLAYED_TEXTS)
        for column in ("label", "prediction", "attacked_prediction"):
            table[column] = table[column].map(dict(enumerate(self.label_names)))
        summary = self._format_summary()
        if len(table) < len(self):
            summary += f" These are the first {len(table)}; to_frame() returns all."
        for column in table.columns.intersection(["text", "text_pair"]):
            is_short = table[column].str.len() <= _MAX_DISPLAYED_CHARACTERS
            table[column] = table[column].where(is_short, table[column].str[:_MAX_DISPLAYED_CHARACTERS] + "…")
        body = table.to_html(index=False, float_format="{:.3g}".format, border=0)
        return wrap_html(f"<p>{html.escape(summary)}</p>{body}")

    def _format_summary(self) -> str:
        accuracies = f"{self.clean_accuracy:.1%} clean, and {self.robust_accuracy:.1%} under {self.attack}"
        if self.deltas.layer:
            accuracies += f" at layer {self.deltas.layer}"
        return f"{self.examples.metric_name.capitalize()} on {len(self):,} texts is {accuracies}."


def create_labelled_examples(model: Classifier, texts: Sequence[Text], labels: Labels | None) -> Examples:
    """Tokenise `texts`. Without `labels`, the model's predictions are the labels."""
    if labels is not None:
        return model.create_examples(texts, labels)
    examples = model.create_examples(texts, torch.zeros(len(texts), dtype=torch.int64))
    return examples.with_predictions(model.logits(examples.tokens))


def resolve_attack(attack: EmbeddingAttack | None) -> EmbeddingAttack:
    """Return `attack`, or the default PGD for None. Raise `InputError` for any other value."""
    if attack is None:
        return PGD()
    message = f"attack must be an attack on embeddings, such as advlens.PGD(eps=0.05), got {attack!r:.80}"
    require(isinstance(attack, EmbeddingAttack), message)
    return attack


def run_attack(
    model: Classifier,
    texts: Sequence[Text],
    labels: Labels | None = None,
    attack: EmbeddingAttack | None = None,
    *,
    layer: int = 0,
) -> AttackOutcome:
    """Attack each text, and keep its strongest perturbation.

    The perturbations take 4 × tokens × embedding_dim bytes. `robust_accuracy` keeps none, and is faster because it
    stops at a text's first success.

    Args:
        model: The classifier.
        texts: Strings, or pairs of strings.
        labels: A class index or label name for each text. The default is the model's predictions.
        attack: The default is `PGD()`.
        layer: 0 for the word embeddings, or the layer whose output is perturbed, as in `split_at_layer`.

    Returns:
        `success`, `predictions`, `deltas` and more, in the order of `texts`.
    """
    attack = resolve_attack(attack)
    examples = create_labelled_examples(model, texts, labels)
    model = split_at_layer(model, layer, examples.tokens, cache_states=True)
    return attack_examples(model, examples, model.logits(examples.tokens), attack)


def compute_batch_delta(
    model: LogitModel, batch: Examples, indices: Tensor, perturbations: EmbeddingAttack | Sequence[Tensor]
) -> Tensor:
    """Return the perturbation of `batch`, shape (tokens, dim), by attacking it or from `perturbations` at `indices`."""
    if isinstance(perturbations, EmbeddingAttack):
        return perturbations.perturb(model, batch.tokens, batch.labels).delta
    return torch.cat([perturbations[index] for index in indices.tolist()])


def attack_examples(
    model: Classifier, examples: Examples, clean_logits: Tensor, attack: EmbeddingAttack
) -> AttackOutcome:
    """Attack all `examples`, whose `clean_logits` have shape (examples, classes), in batches."""

    def attack_batch(indices: Tensor) -> list[Tensor]:
        result = attack.perturb(model, examples.tokens.select(indices), examples.labels[indices])
        return [value.cpu() for value in (result.delta, result.success, result.predictions, result.loss, result.norms)]

    batches = model.split_batches(examples.tokens)
    with model.frozen(), model.cache_weights():
        batch_deltas, *columns = zip(*map_all_shards(attack_batch, batches, "Attacking"), strict=True)
    order = torch.cat(batches).argsort()
    success, predictions, losses, norms = (torch.cat(column)[order] for column in columns)
    sorted_deltas: list[Tensor] = []
    for indices, delta in zip(batches, batch_deltas, strict=True):
        sorted_deltas += delta.split(examples.tokens.packing.host_lengths[indices].tolist())
    deltas = LayerDeltas([sorted_deltas[index] for index in order.tolist()], model.input_layer)
    return AttackOutcome(
        attack, examples, model.label_names, clean_logits, success, predictions, -losses, norms, deltas
    )
