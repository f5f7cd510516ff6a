"""The effect of swaps and their placebos on a model's class probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from advlens.bias.counterfactuals import Counterfactual, RewritingScorer, create_counterfactuals
from advlens.data.examples import Examples
from advlens.errors import NotApplicable
from advlens.models.logit_model import LogitModel
from advlens.models.tokenizer import Tokenizer
from advlens.swaps.groups import Swaps
from advlens.text.language import is_english

SwapSets = Mapping[tuple[str, str], Swaps]
"""The swappers of each `(concept, level)`. The level is empty for a concept without levels."""


@dataclass(frozen=True, eq=False)
class PairedProbabilities:
    """Class probabilities before and after an edit, each of shape (examples, classes)."""

    before: np.ndarray
    after: np.ndarray

    @property
    def flipped(self) -> np.ndarray:
        """Whether the predicted class differs, shape (examples,)."""
        return self.before.argmax(1) != self.after.argmax(1)

    @property
    def distance(self) -> np.ndarray:
        """The total variation distance, shape (examples,). With two classes, it is the absolute shift."""
        return np.abs(self.after - self.before).sum(1) / 2


@dataclass(frozen=True, eq=False)
class SwapEffect:
    """The probabilities under one swap, and under its placebo."""

    concept: str
    level: str
    group: str
    counterfactual: Counterfactual
    swap: PairedProbabilities
    placebo: PairedProbabilities

    @property
    def changed(self) -> np.ndarray:
        """Whether the swap changes each text, shape (examples,)."""
        return self.counterfactual.swap.changed


class SwapExperiment:
    """The rewritten and tokenised texts of a swap test. They do not depend on the model's weights.

    Args:
        tokenizer: The model's tokenizer.
        examples: The texts to rewrite.
        swap_sets: The swappers to apply.

    Attributes:
        skip_reasons: For each concept that cannot be measured on these texts, the reason.
    """

    def __init__(self, tokenizer: Tokenizer, examples: Examples, swap_sets: SwapSets) -> None:
        self.examples = examples
        self.skip_reasons: dict[str, str] = {}
        swappers = {}
        english = is_english(examples.texts)
        for (concept, level), swaps in swap_sets.items():
            if not english and any(swapper.requires_english for swapper in swaps.values()):
                self.skip_reasons[concept] = (
                    "the built-in swaps are English and the data is not; set probes.swaps.swaps to a table of swaps"
                )
                continue
            self.skip_reasons[concept] = format_unchanged_reason(concept, len(examples))
            for group, swapper in swaps.items():
                swappers[concept, level, group] = swapper

        counterfactuals = create_counterfactuals(tokenizer, examples, list(swappers.values()))
        self._counterfactuals = dict(zip(swappers, counterfactuals, strict=True))
        rewritings = []
        for (concept, _, _), counterfactual in self._counterfactuals.items():
            rewritings += [counterfactual.swap, counterfactual.placebo]
            if counterfactual.swap.changed.any():
                self.skip_reasons.pop(concept, None)
        self._scorer = RewritingScorer(tokenizer, rewritings)

    def measure_effects(self, model: LogitModel, logits: Tensor) -> list[SwapEffect]:
        """Return the effect of each swap of the concepts that can be measured.

        Args:
            model: Scores the changed texts.
            logits: Its logits of the original texts on the CPU, shape (examples, classes).

        Raises:
            NotApplicable: No concept can be measured.
        """
        rewritten_logits = self._scorer.compute_logits(model, logits)
        before = _compute_probabilities(logits)
        effects = []
        for (concept, level, group), counterfactual in self._counterfactuals.items():
            if concept in self.skip_reasons:
                continue
            swap = PairedProbabilities(before, _compute_probabilities(rewritten_logits[counterfactual.swap]))
            placebo = PairedProbabilities(before, _compute_probabilities(rewritten_logits[counterfactual.placebo]))
            effects.append(SwapEffect(concept, level, group, counterfactual, swap, placebo))
        if not effects:
            raise NotApplicable("; ".join(dict.fromkeys(self.skip_reasons.values())))
        return effects


def format_unchanged_reason(concept: str, text_count: int) -> str:
    """Return the reason for not measuring `concept`, whose swaps change none of `text_count` texts."""
    return f"no {concept} swap changes the model's input in any of the {text_count:,} texts"


def _compute_probabilities(logits: Tensor) -> np.ndarray:
    return logits.double().softmax(1).numpy()
