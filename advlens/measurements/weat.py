"""The WEAT probe."""

from collections.abc import Sequence

from torch import Tensor

from advlens.bias.coverage import check_language, check_vocabulary
from advlens.bias.weat_results import build_weat_result
from advlens.bias.word_lists import read_weat_tests
from advlens.evaluation import Evaluation
from advlens.measurements.base import Measurement
from advlens.results.result import Result


class WeatMeasurement(Measurement):
    """The Word Embedding Association Test on the input embeddings. Effect sizes use the population standard
    deviation, as WEFE does; the table also gives the sample one, as in Caliskan et al. (2017).

    Args:
        tests: A YAML or JSON file of tests, each with the word sets X, Y, A and B, instead of the built-in ones.
        samples: The number of permutations. 0 disables the probe.
        seed: Seeds them.
    """

    id = "weat"
    title = "WEAT"

    def __init__(
        self, tests: str | None = None, samples: int = 10_000, seed: int = 0, every_n_epochs: int = 1, prefix: str = ""
    ) -> None:
        super().__init__(samples, every_n_epochs, prefix)
        self.tests = read_weat_tests(tests) if tests else read_weat_tests()
        self.permutations = samples
        self.seed = seed
        self._has_built_in_tests = not tests

    def measure(self, evaluation: Evaluation) -> Result:
        if self._has_built_in_tests:
            check_language(evaluation.get_language_sample(), "probes.weat.tests")

        def get_vectors(words: Sequence[str]) -> dict[str, Tensor]:
            check_vocabulary(evaluation.model.tokenizer, words)
            return evaluation.model.word_vectors(words)

        return build_weat_result(get_vectors, self.tests, self.permutations, self.seed)
