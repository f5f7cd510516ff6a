"""The attributions of any number of texts."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Integral

import torch
from torch import Tensor

from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.outcome import compute_batch_delta, create_labelled_examples, resolve_attack
from advlens.attribution.faithfulness import compute_partial_margins
from advlens.attribution.frame import TokenAttributions
from advlens.attribution.integration import DEFAULT_STEPS, PathIntegral, integrate_gradients
from advlens.attribution.tables import build_text_table, build_token_table
from advlens.data.examples import Examples, Labels
from advlens.distributed import map_all_shards
from advlens.errors import require, require_minimum
from advlens.models.classifier import Classifier
from advlens.models.edits import Deltas, split_deltas
from advlens.text.segments import Text


@dataclass(frozen=True, eq=False)
class AttributedExamples:
    """The attributions of texts in their input order.

    Attributes:
        table: One row per token, with one per text in `table.texts`.
        partial_margins: The margins when only the top-attributed tenth of the tokens is perturbed, and when only a
            random tenth is, shape (texts, 2). Without the control, the shape is (texts, 0).
    """

    table: TokenAttributions
    partial_margins: Tensor


def compute_token_attributions(
    model: Classifier,
    texts: Sequence[Text],
    labels: Labels | None = None,
    attack: EmbeddingAttack | None = None,
    *,
    deltas: Deltas | None = None,
    steps: int = DEFAULT_STEPS,
) -> TokenAttributions:
    """Attack each text, and attribute the fall in its margin to its tokens by integrated gradients.

    The margin is the label's logit minus the largest other logit. A text's attributions sum to its fall within 1%.

    Args:
        model: The classifier.
        texts: Strings, or pairs of strings.
        labels: A class index or label name for each text. The default is the model's predictions.
        attack: The default is `PGD()`.
        deltas: Perturbations to attribute instead of running an attack, such as `run_attack(...).deltas`.
        steps: Gauss-Legendre nodes. A text that misses the tolerance gets more, where its path needs them.

    Returns:
        A data frame with one row per token that is not special: `row` (the index in `texts`), `position`, `token`,
        `start` and `end` (character offsets), `attribution` (in logits; positive where the token lowers the margin)
        and, for pairs, `segment`. A notebook shows it as coloured text.
    """
    require(not model.input_layer, f"tokens are attributed at the word embeddings, not at layer {model.input_layer}")
    require(attack is None or deltas is None, "attack and deltas are both given: pass one of them")
    require(isinstance(steps, Integral), f"steps must be an integer, got {steps!r}")
    require_minimum("steps", steps, 1)
    attack = resolve_attack(attack)
    examples = create_labelled_examples(model, texts, labels)
    perturbations = attack if deltas is None else split_deltas(model, examples.tokens, deltas)
    return attribute_examples(model, examples, perturbations, steps).table


def attribute_examples(
    model: Classifier,
    examples: Examples,
    perturbations: EmbeddingAttack | Sequence[Tensor],
    steps: int,
    *,
    run_control: bool = False,
) -> AttributedExamples:
    """Attribute the fall in margin of all `examples`, in batches.

    Args:
        model: The classifier.
        examples: The texts and their labels.
        perturbations: One tensor of shape (tokens, dim) per text, or an attack, whose perturbations are not kept.
        steps: The quadrature's nodes in each interval.
        run_control: Also compute `partial_margins`.
    """
    packing = examples.tokens.packing
    random_scores = torch.rand(packing.row_count, generator=torch.Generator().manual_seed(0))

    def attribute_batch(indices: Tensor) -> tuple[PathIntegral, Tensor]:
        batch = examples[indices]
        delta = compute_batch_delta(model, batch, indices, perturbations)
        integral = integrate_gradients(model, batch.tokens, batch.labels, delta, steps)
        if not run_control:
            return integral, torch.empty(len(batch), 0)
        top_margins = compute_partial_margins(model, batch, delta, integral.attributions)
        random_margins = compute_partial_margins(model, batch, delta, random_scores[packing.select(indices)[1]])
        return integral, torch.stack([top_margins, random_margins], dim=1)

    batches = model.split_batches(examples.tokens)
    with model.frozen(), model.cache_weights():
        integrals, partial_margins = zip(*map_all_shards(attribute_batch, batches, "Attributing"), strict=True)
    sorted_indices = torch.cat(batches)
    text_order = sorted_indices.argsort()
    token_order = packing.select(sorted_indices)[1].argsort()
    columns = {}
    for item in fields(PathIntegral):
        values = torch.cat([getattr(integral, item.name) for integral in integrals])
        columns[item.name] = values[token_order if item.name == "attributions" else text_order]
    result = PathIntegral(**columns)

    table = TokenAttributions(build_token_table(model.tokenizer, examples, result.attributions))
    texts = build_text_table(examples, result.clean_logits, result.attacked_logits)
    table.texts = texts.assign(steps=result.step_counts.numpy(), residual=result.residuals.numpy())
    table.label_names = model.label_names
    return AttributedExamples(table, torch.cat(partial_margins)[text_order])
