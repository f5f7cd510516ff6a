"""The data frame that `compute_token_attributions` returns."""

from collections.abc import Sequence
from typing import ClassVar

import pandas as pd

from advlens.attribution.highlighting import render_attributions
from advlens.attribution.tables import build_word_table
from advlens.errors import require
from advlens.text.display import MAX_DISPLAYED_TEXTS, wrap_html

_DISPLAYED_COLUMNS = {"row", "position", "start", "end", "attribution"}


class HighlightedTexts(str):
    """HTML that a notebook renders."""

    def _repr_html_(self) -> str:
        return str(self)


class TokenAttributions(pd.DataFrame):
    """One row per token. A notebook shows it as coloured text, and any frame derived from it as a plain table.

    Attributes:
        texts: One row per text, as in `attributed_texts.csv`.
        label_names: The model's class names, by index.
    """

    _metadata: ClassVar[list[str]] = ["texts", "label_names"]
    texts: pd.DataFrame
    label_names: list[str]

    def aggregate_words(self) -> pd.DataFrame:
        """Return each word's mean attribution with a 95% interval, as in `word_attributions.csv`."""
        return build_word_table(self, self.texts)

    def highlight(self, rows: Sequence[int] | int | None = None) -> HighlightedTexts:
        """Return coloured text, as an HTML string that a notebook renders.

        Args:
            rows: The indices of the texts to show, in this order. The default is all.
        """
        texts = self.texts
        if rows is not None:
            indices = pd.Series(rows, dtype="int64")
            unknown_indices = indices[~indices.isin(texts["row"])].tolist()
            require(not unknown_indices, f"rows has {unknown_indices[:5]}, but the texts are 0 to {len(texts) - 1}")
            texts = texts.set_index("row").loc[indices.to_numpy()].reset_index()
        return HighlightedTexts(wrap_html(render_attributions(self, texts, self.label_names)))

    def _repr_html_(self) -> str | None:
        if not _DISPLAYED_COLUMNS.issubset(self.columns):
            return super()._repr_html_()
        page = self.highlight(self.texts["row"].head(MAX_DISPLAYED_TEXTS).tolist())
        if len(self.texts) <= MAX_DISPLAYED_TEXTS:
            return str(page)
        return (
            f"{page}<p>The first {MAX_DISPLAYED_TEXTS} of {len(self.texts):,} texts; highlight(rows) shows others.</p>"
        )
