"""Substitution by a masked language model."""

from collections.abc import Sequence

from advlens.errors import require, require_minimum
from advlens.models.masked import load_masked_model
from advlens.text.replacement import Replacement
from advlens.words.spans import SpanContext
from advlens.words.transformations.base import Transformation

_OVERSAMPLING_FACTOR = 4  # the constraints reject most of the model's predictions


class MaskedLM(Transformation):
    """Substitute the words that a masked language model predicts.

    Args:
        model: A Hub id or a directory.
        hint: The weight, from 0 to 1, of the original word's embedding in the mask's embedding. With 0 the model sees
            only the context, and seldom predicts a synonym.
        context: The number of words on each side that the model reads.
        limit: The maximum number of substitutes that are tried for one word.
    """

    def __init__(
        self, model: str = "distilbert/distilbert-base-uncased", hint: float = 0.5, context: int = 12, limit: int = 20
    ) -> None:
        super().__init__(limit)
        require(0 <= hint <= 1, f"hint must be in [0, 1], got {hint}")
        require_minimum("context", context, minimum=1)
        self.model = model
        self.hint = hint
        self.context = context

    def load_resources(self) -> None:
        load_masked_model(self.model)

    def propose_edits(self, spans: Sequence[SpanContext]) -> list[list[Replacement]]:
        gaps = [(span.before, span.word, span.after) for span in spans]
        predictions = load_masked_model(self.model).fill(gaps, self.hint, _OVERSAMPLING_FACTOR * self.limit)
        return [list(map(span.substitute, words)) for span, words in zip(spans, predictions, strict=True)]
