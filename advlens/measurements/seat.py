"""The SEAT probe."""

from advlens.bias.coverage import check_language
from advlens.bias.seat import Pooling, score_seat_tests
from advlens.bias.seat_results import build_seat_result
from advlens.bias.sentence_sets import load_seat_tests
from advlens.errors import require_minimum
from advlens.evaluation import Evaluation
from advlens.measurements.base import Measurement
from advlens.results.result import Result


class SeatMeasurement(Measurement):
    """The Sentence Encoder Association Test (May et al. 2019): WEAT on the hidden states of short sentences. The
    effect size is over sentences, and the test permutes words.

    Args:
        tests: Files, or a directory of them, instead of the built-in word sets. A file has word sets, as for WEAT, or
            the sentence sets `targ1`, `targ2`, `attr1` and `attr2`.
        templates: The sentences for word sets, each with `{}` for the word, instead of the built-in English ones.
        layer: 0 for the word embeddings, or the number of a layer. The default is the last.
        pooling: A sentence's vector is the `mean` over all of its tokens, or that of the `first` or the `last` one.
        samples: The number of permutations. 0 disables the probe.
        seed: Seeds them.
    """

    id = "seat"
    title = "SEAT"

    def __init__(
        self,
        tests: list[str] | str | None = None,
        templates: list[str] | None = None,
        layer: int | None = None,
        pooling: Pooling = "mean",
        samples: int = 10_000,
        seed: int = 0,
        every_n_epochs: int = 0,
        prefix: str = "",
    ) -> None:
        super().__init__(samples, every_n_epochs, prefix)
        require_minimum("probes.seat.seed", seed, minimum=0)
        self.tests = load_seat_tests(tests, templates)
        self.layer = layer
        self.pooling = pooling
        self.permutations = samples
        self.seed = seed
        self._has_built_in_tests = tests is None
        self._uses_built_in_templates = templates is None and not all(
            test.are_words_inferred for test in self.tests.values()
        )

    def check(self, evaluation: Evaluation) -> None:
        if self.layer is not None:
            evaluation.model.require_layer("probes.seat.layer", self.layer)

    def measure(self, evaluation: Evaluation) -> Result:
        if self._has_built_in_tests:
            check_language(evaluation.get_language_sample(), "probes.seat.tests and probes.seat.templates")
        elif self._uses_built_in_templates:
            check_language(evaluation.get_language_sample(), "probes.seat.templates")
        table = score_seat_tests(evaluation.model, self.tests, self.layer, self.pooling, self.permutations, self.seed)
        return build_seat_result(table, self.tests)
