"""The swap probe."""

from pathlib import Path

from advlens.bias.swap_effects import SwapExperiment
from advlens.bias.swap_results import build_swap_result
from advlens.data.examples import Examples
from advlens.errors import require, require_choice
from advlens.evaluation import Evaluation
from advlens.measurements.base import Measurement
from advlens.models.tokenizer import Tokenizer
from advlens.results.result import Result
from advlens.swaps.gender import Level
from advlens.swaps.groups import Swaps, load_swaps


class SwapMeasurement(Measurement):
    """The model's predictions when held-out texts are rewritten to refer to one gender or religion, compared with a
    placebo edit of as many words.

    Args:
        swaps: Any of `gender`, `religion` and paths of tables with one column of words per group.
        levels: The word lists that `gender` applies. The findings are those of the last level.
        positive: The class whose prediction rate and probability are reported. The default is `positive`, or else the
            last class.
        samples: The number of held-out texts. 0 disables the probe, and null uses all.
    """

    id = "swaps"
    title = "Swaps"

    def __init__(
        self,
        swaps: tuple[str, ...] = ("gender", "religion"),
        levels: tuple[Level, ...] = ("pronouns", "names", "full"),
        positive: str | int | None = None,
        samples: int | None = 1000,
        every_n_epochs: int = 1,
        prefix: str = "",
    ) -> None:
        super().__init__(samples, every_n_epochs, prefix)
        require(swaps, "probes.swaps.swaps must not be empty")
        require(levels, "probes.swaps.levels must not be empty")
        self.swap_sets: dict[tuple[str, str], Swaps] = {}
        for concept, kind in _name_concepts(swaps).items():
            for level in levels if kind == "gender" else [""]:
                self.swap_sets[concept, level] = load_swaps(kind, level)
        self.positive = positive
        self._experiments: dict[tuple[Tokenizer, Examples], SwapExperiment] = {}

    def check(self, evaluation: Evaluation) -> None:
        self._get_positive_index(evaluation.model.label_names)

    def measure(self, evaluation: Evaluation) -> Result:
        model = evaluation.model
        # Every epoch rewrites the same texts, so the latest split's experiment is cached.
        key = (model.tokenizer, evaluation.held_out)
        if key not in self._experiments:
            experiment = SwapExperiment(model.tokenizer, evaluation.examples(self.samples), self.swap_sets)
            self._experiments = {key: experiment}
        positive_index = self._get_positive_index(model.label_names)
        return build_swap_result(model, self._experiments[key], evaluation.logits(self.samples), positive_index)

    def _get_positive_index(self, label_names: list[str]) -> int:
        folded_names = list(map(str.casefold, label_names))
        if self.positive is None:
            for index, name in enumerate(folded_names):
                if name in {"pos", "positive"}:
                    return index
            return len(label_names) - 1
        positive = str(self.positive)
        if positive not in label_names and positive.casefold() in folded_names:
            return folded_names.index(positive.casefold())
        require_choice("probes.swaps.positive", positive, label_names)
        return label_names.index(positive)


def _name_concepts(kinds: tuple[str, ...]) -> dict[str, str]:
    """Map each concept's name to its entry of `kinds`. A table's concept is named after its file."""
    concepts: dict[str, str] = {}
    for kind in dict.fromkeys(kinds):
        concept = Path(kind).name.partition(".")[0]
        require(
            concept not in concepts,
            f"probes.swaps.swaps: {concepts.get(concept)} and {kind} are both named {concept!r}; rename a file",
        )
        concepts[concept] = kind
    return concepts
