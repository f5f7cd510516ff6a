"""The directions probe."""

from advlens.errors import require_minimum
from advlens.evaluation import Evaluation
from advlens.measurements.base import Measurement
from advlens.results.result import Result
from advlens.subspace.directions import build_directions_result

_COUNTED_TEXT_COUNT = 1000


class DirectionsMeasurement(Measurement):
    """The frequent words of the data at both ends of each top adversarial direction. A direction's sign is arbitrary.

    Args:
        words: The number of words at each end.
        samples: The number of directions. 0 disables the probe.
    """

    id = "directions"
    title = "Words in the top directions"
    supports_cross_fitting = True

    def __init__(self, words: int = 8, samples: int = 6, every_n_epochs: int = 1, prefix: str = "") -> None:
        super().__init__(samples, every_n_epochs, prefix)
        require_minimum("probes.directions.words", words, minimum=1)
        self.word_count = words

    def measure(self, evaluation: Evaluation) -> Result:
        directions = evaluation.subspace.basis[: self.samples]
        texts = (evaluation.training() or evaluation.held_out).sample(_COUNTED_TEXT_COUNT).texts
        return build_directions_result(evaluation.model, directions, self.word_count, texts)
