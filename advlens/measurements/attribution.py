"""The attribution probe."""

import numpy as np
import pandas as pd

from advlens.attacks.base import EmbeddingAttack
from advlens.attribution.attribute import AttributedExamples, attribute_examples
from advlens.attribution.faithfulness import build_faithfulness_finding
from advlens.attribution.integration import DEFAULT_STEPS, RELATIVE_TOLERANCE
from advlens.attribution.tables import hash_texts, select_top_words
from advlens.errors import NotApplicable, require_minimum, require_positive
from advlens.evaluation import Evaluation
from advlens.measurements.base import Measurement
from advlens.results.result import Chart, Result
from advlens.statistics import estimate_mean

_PLOTTED_WORD_COUNT = 20
_NOTABLE_RESIDUAL = 1e-4  # in logits; a smaller one is rounding


class AttributionMeasurement(Measurement):
    """How much of a gradient attack's effect on held-out texts each token and each word carries.

    Args:
        steps: Nodes of the quadrature. A text whose attributions miss its fall in margin by over 1% gets more.
        samples: Held-out texts, which the report's explorer shows. 0 switches the probe off, and null takes all.
        attack: Any `EmbeddingAttack`. The default is the subspace probe's.
    """

    id = "attribution"
    title = "Attributions"
    supports_cross_fitting = True

    def __init__(
        self,
        steps: int = DEFAULT_STEPS,
        samples: int | None = 256,
        every_n_epochs: int = 0,
        prefix: str = "",
        attack: EmbeddingAttack | None = None,
    ) -> None:
        super().__init__(samples, every_n_epochs, prefix)
        require_minimum("probes.attribution.steps", steps, 1)
        if attack is not None:
            require_positive("probes.attribution.attack.eps", attack.eps)
        self.steps = steps
        self.attack = attack

    def measure(self, evaluation: Evaluation) -> Result:
        model = evaluation.model
        attack = self.attack or evaluation.attack
        examples = evaluation.examples(self.samples)
        if not examples.tokens.editable.any():
            raise NotApplicable("the texts have only special tokens")
        perturbations = evaluation.get_held_out_deltas(self.samples, attack) or attack
        attributed = attribute_examples(model, examples, perturbations, self.steps, run_control=True)

        tokens = attributed.table
        falls = _build_falls_table(attributed)
        words = tokens.aggregate_words()
        tables = {
            "token_attributions": tokens.sort_values(["row", "position"], ignore_index=True),
            "word_attributions": words,
            "attributed_texts": tokens.texts.sort_values("row", ignore_index=True),
            "attribution_faithfulness": falls,
        }
        figures = {}
        top_words = select_top_words(words, _PLOTTED_WORD_COUNT)
        if len(top_words):
            tables["top_attributed_words"] = top_words
            caption = "The words with the largest means. Too few recur to tell which matter beyond these texts."
            if top_words["above_average"].all():
                caption = "The words whose 95% intervals start highest. The attack gains most by moving these."
            figures["word_attributions"] = Chart(
                table="top_attributed_words",
                x="word",
                y="mean_attribution",
                y_label="mean fall in margin per occurrence (logits)",
                caption=caption,
            )
        scalars: dict[str, float] = {}
        for column in ("margin_fall", "top_fall", "random_fall"):
            scalars |= estimate_mean(falls[column]).to_columns(f"attribution/{column}")
        return Result(
            scalars=scalars,
            tables=tables,
            figures=figures,
            findings=[build_faithfulness_finding(falls)],
            notes=_describe_attributions(tokens, tokens.texts, attack),
            private=["token_attributions", "word_attributions", "attributed_texts", "top_attributed_words"],
            labels={
                "attribution/margin_fall": "fall in margin",
                "attribution/top_fall": "fall in margin from the top tenth of tokens",
                "attribution/random_fall": "fall in margin from a random tenth of tokens",
            },
        )


def _build_falls_table(attributed: AttributedExamples) -> pd.DataFrame:
    """Return the falls in margin of the distinct texts in which there is a choice of tokens."""
    texts = attributed.table.texts
    top_margins, random_margins = attributed.partial_margins.numpy().T
    margins = texts["margin"]
    falls = texts[["row"]].assign(
        margin_fall=margins - texts["attacked_margin"],
        top_fall=margins - top_margins,
        random_fall=margins - random_margins,
    )
    has_choice = texts["row"].map(attributed.table["row"].value_counts()) > 1
    is_duplicate = hash_texts(texts).duplicated().to_numpy()
    return falls[has_choice & ~is_duplicate & np.isfinite(falls).all(axis=1)].sort_values("row", ignore_index=True)


def _describe_attributions(tokens: pd.DataFrame, texts: pd.DataFrame, attack: EmbeddingAttack) -> list[str]:
    notes = [
        f"On {len(texts):,} texts, under {attack}. "
        f"Each text's attributions sum to its fall in margin within {RELATIVE_TOLERANCE:.0%}."
    ]
    residual_count = int((texts["residual"].abs() > _NOTABLE_RESIDUAL).sum())
    if residual_count:
        notes.append(
            f"In {residual_count:,} of them the gradients do not account for the whole fall, because the model's "
            "output jumps or is rounded. The residual is divided in proportion to the attributions."
        )
    omitted_count = len(texts) - tokens["row"].nunique()
    if omitted_count:
        notes.append(f"Texts without attributions, being empty or not encoding to their tokens: {omitted_count:,}.")
    return notes
