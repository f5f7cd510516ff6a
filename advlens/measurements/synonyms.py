"""The synonym energy probe."""

from advlens.bias.coverage import check_language, check_occurrence, get_pair_words
from advlens.bias.synonyms import build_synonym_result, sample_pairs
from advlens.bias.word_lists import LISTS_DIRECTORY
from advlens.evaluation import Evaluation
from advlens.measurements.base import Measurement
from advlens.results.result import Result
from advlens.words.lexicons import read_lexicon

_CHECKED_TEXT_COUNT = 2000  # training texts on which the built-in list is checked


class SynonymMeasurement(Measurement):
    """The distribution of the differences between synonyms over the adversarial basis. Flatness is 1 if every
    direction holds the same fraction of their energy.

    Args:
        lexicon: A file of synonyms, or the run directory of a word attack, instead of the built-in list.
        samples: The number of synonym pairs. 0 disables the probe, and null uses all.
    """

    id = "synonyms"
    title = "Synonym energy"
    supports_cross_fitting = True

    def __init__(
        self, lexicon: str | None = None, samples: int | None = 500, every_n_epochs: int = 1, prefix: str = ""
    ) -> None:
        super().__init__(samples, every_n_epochs, prefix)
        self.pairs = sample_pairs(read_lexicon(lexicon or LISTS_DIRECTORY / "synonyms.yaml"), samples)
        self._has_built_in_pairs = not lexicon

    def measure(self, evaluation: Evaluation) -> Result:
        if self._has_built_in_pairs:
            texts = evaluation.training_examples(_CHECKED_TEXT_COUNT).texts
            check_language(texts, "probes.synonyms.lexicon")
            check_occurrence(texts, get_pair_words(self.pairs))
        top_k = len(evaluation.top_directions)
        basis = evaluation.subspace.basis
        return build_synonym_result(evaluation.model, basis, top_k, self.pairs, evaluation.matched_words)
