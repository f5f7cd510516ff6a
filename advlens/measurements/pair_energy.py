"""The pair energy probe."""

from advlens.bias.coverage import check_label_association, check_language, check_occurrence, get_pair_words
from advlens.bias.pair_results import build_pair_energy_result
from advlens.errors import require_choice
from advlens.evaluation import Evaluation
from advlens.io.word_lists import load_pair_categories, read_pairs
from advlens.measurements.base import Measurement
from advlens.results.result import Result

_CHECKED_TEXT_COUNT = 2000  # training texts on which the built-in lists are checked


class PairEnergyMeasurement(Measurement):
    """The fraction of the difference between paired words (he and she) that lies in the top adversarial directions,
    compared with random pairs of the same frequency and token count.

    Args:
        pairs: A YAML or JSON file of `category: [[word, word], ...]`. Its categories join or replace the built-in ones.
        control: The category that the task depends on. If the test misses it, the test lacks power.
        samples: The number of random lists in the null distribution. 0 disables the probe.
        seed: Seeds them.
    """

    id = "pair_energy"
    title = "Pair energy"
    supports_cross_fitting = True

    def __init__(
        self,
        pairs: str | None = None,
        control: str = "sentiment",
        samples: int = 2000,
        seed: int = 0,
        every_n_epochs: int = 1,
        prefix: str = "",
    ) -> None:
        super().__init__(samples, every_n_epochs, prefix)
        self.categories = load_pair_categories(pairs)
        require_choice("probes.pair_energy.control", control, self.categories)
        self.control = control
        self.draw_count = samples
        self.seed = seed
        self._built_in_categories = read_pairs()

    def measure(self, evaluation: Evaluation) -> Result:
        training_examples = evaluation.training_examples(_CHECKED_TEXT_COUNT)

        def check_category(category: str) -> None:
            pairs = self.categories[category]
            if pairs != self._built_in_categories.get(category):
                return
            check_language(training_examples.texts, "probes.pair_energy.pairs")
            if category == self.control == "sentiment":
                check_label_association(training_examples, pairs, "probes.pair_energy.control")
            check_occurrence(training_examples.texts, get_pair_words(pairs))

        return build_pair_energy_result(
            evaluation.model,
            evaluation.subspace.basis,
            len(evaluation.top_directions),
            self.categories,
            self.control,
            evaluation.matched_words,
            self.draw_count,
            self.seed,
            check_category,
        )
