"""The words of the data at both ends of a direction."""

from collections.abc import Iterable

import pandas as pd
import torch.nn.functional as F
from torch import Tensor

from advlens.errors import NotApplicable
from advlens.models.base import TextModel
from advlens.results.result import Chart, Result
from advlens.text.segments import Text
from advlens.text.words import count_words

_MAX_CANDIDATE_COUNT = 2000  # rarer words fill both ends of any direction, because they are so many
_PLOTTED_DIRECTION_COUNT = 3
_PLOTTED_WORD_COUNT = 5  # per end


def build_directions_result(model: TextModel, directions: Tensor, word_count: int, texts: Iterable[Text]) -> Result:
    """Rank the 2,000 most frequent single-token words by the cosine of their centred embedding with each direction.

    Args:
        model: Provides the tokenizer and the embedding matrix.
        directions: Unit vectors on the CPU, shape (directions, dim).
        word_count: The most words at each end of a direction.
        texts: The data in which the words occur.
    """
    counts = dict(count_words(texts).most_common())
    words_by_id: dict[int, str] = {}
    for word, token_ids in zip(counts, model.tokenizer.encode_words(list(counts)), strict=True):
        if len(token_ids) == 1 and len(words_by_id) < _MAX_CANDIDATE_COUNT:
            words_by_id.setdefault(token_ids[0], word)
    vocabulary = list(words_by_id.values())
    # A single letter of an alphabet is not a word, but a single Chinese character is.
    letter_count = sum(len(word) == 1 and word.lower() != word.upper() for word in vocabulary)
    whole_word_count = len(vocabulary) - letter_count
    if whole_word_count < max(2, letter_count):
        raise NotApplicable(f"the data has only {whole_word_count} single-token words")
    word_count = min(word_count, len(vocabulary) // 2)
    embeddings = model.table[list(words_by_id)].float().cpu()
    cosines = directions @ F.normalize(embeddings - embeddings.mean(0)).T

    records = []
    for direction_number, direction_cosines in enumerate(cosines, start=1):
        for end in ("+", "-"):
            values, indices = direction_cosines.topk(word_count, largest=end == "+")
            for rank, (cosine, index) in enumerate(zip(values.tolist(), indices.tolist(), strict=True), start=1):
                word = vocabulary[index]
                records.append(
                    {"direction": direction_number, "end": end, "rank": rank, "word": word, "cosine": cosine}
                )
    table = pd.DataFrame(records)
    table["count"] = table["word"].map(counts)

    ends = table.pivot_table(values="word", index="direction", columns="end", aggfunc=", ".join).reset_index()
    extremes = table[(table["direction"] <= _PLOTTED_DIRECTION_COUNT) & (table["rank"] <= _PLOTTED_WORD_COUNT)]
    extremes = extremes.sort_values(["direction", "cosine"], ascending=[True, False])
    chart = Chart(table="direction_extremes", x="word", y="cosine", panel="direction", share_y=False)
    return Result(
        tables={
            "direction_words": table,
            "direction_ends": ends.set_axis(["direction", "one end", "the other end"], axis=1),
            "direction_extremes": extremes.assign(direction="direction " + extremes["direction"].astype(str)),
        },
        figures={"direction_words": chart},
        shown=["direction_ends"],
        private=["direction_words", "direction_ends", "direction_extremes"],
    )
