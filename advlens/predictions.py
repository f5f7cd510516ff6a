"""A model's predictions for unlabelled texts."""

from collections.abc import Sequence

import pandas as pd
from torch import Tensor

from advlens.results.result import Result
from advlens.text.segments import join_segments


def build_predictions_result(texts: pd.Series, logits: Tensor, label_names: Sequence[str]) -> Result:
    """Tabulate each text's predicted label and class probabilities.

    Args:
        texts: Texts or sentence pairs, indexed by their line numbers in the source.
        logits: Shape (text_count, class_count).
        label_names: The model's label names, in output order.
    """
    table = pd.DataFrame({"text": list(map(join_segments, texts))})
    table["prediction"] = [label_names[index] for index in logits.argmax(1).tolist()]
    probabilities = pd.DataFrame(logits.float().softmax(1).cpu().numpy(), columns=list(label_names))
    table = pd.concat([table, probabilities.add_prefix("p_"), pd.Series(texts.index, name="line")], axis=1)
    counts = ", ".join(f"{count:,} {name}" for name, count in table.prediction.value_counts().items())
    return Result(
        tables={"predictions": table},
        private=["predictions"],
        summary=f"results/predictions.csv labels {len(table):,} texts: {counts}.",
    )
