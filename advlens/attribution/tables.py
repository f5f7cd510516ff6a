"""The attributions of many texts as tables of texts, tokens and words."""

import unicodedata
from collections.abc import Iterator

import numpy as np
import pandas as pd
from torch import Tensor

from advlens.attacks.objectives import compute_margins
from advlens.attribution.word_statistics import estimate_clustered_means
from advlens.data.examples import Examples
from advlens.data.training_hashes import hash_text
from advlens.models.tokenizer import Tokenizer
from advlens.text.display import create_text_columns
from advlens.text.segments import get_segments
from advlens.text.words import group_tokens_by_word

_MIN_RANKED_TEXT_COUNT = 5  # fewer values often agree by chance
_MIN_ESTABLISHED_WORD_COUNT = 3
_OCCURRENCE_DTYPES = {
    "row": "int64",
    "segment": "int64",
    "word": "str",
    "start": "int64",
    "end": "int64",
    "attribution": "float64",
}


def build_text_table(examples: Examples, clean_logits: Tensor, attacked_logits: Tensor) -> pd.DataFrame:
    """Return one row per text, with class indices and margins from logits of shape (texts, classes)."""
    return pd.DataFrame(
        {
            "row": examples.rows.numpy(),
            **create_text_columns(examples.texts),
            "label": examples.labels.numpy(),
            "prediction": clean_logits.argmax(1).numpy(),
            "attacked_prediction": attacked_logits.argmax(1).numpy(),
            "margin": compute_margins(clean_logits, examples.labels).numpy(),
            "attacked_margin": compute_margins(attacked_logits, examples.labels).numpy(),
        }
    )


def build_token_table(tokenizer: Tokenizer, examples: Examples, attributions: Tensor) -> pd.DataFrame:
    """Return one row per token that is not special, from `attributions` of shape (tokens,).

    A text that does not encode to its tokens has no offsets, and so no rows. One that was decoded from ids may not.
    """
    tokens = examples.tokens
    packing = tokens.packing
    locations = np.full((len(attributions), 3), -1)  # segment, start, end
    first_rows = packing.starts.tolist()
    lengths = packing.host_lengths.tolist()
    for index, offsets in enumerate(tokenizer.get_token_offsets(examples.texts)):
        if len(offsets.ranges) != lengths[index]:
            continue
        segments = get_segments(examples.texts[index])
        text_locations = []
        for segment_index, (start, end) in zip(offsets.segment_indices, offsets.ranges, strict=True):
            if segment_index is None:
                text_locations.append((-1, 0, 0))
                continue
            # Byte-level and SentencePiece tokens include the space before their word.
            trimmed_length = len(segments[segment_index][start:end].lstrip())
            text_locations.append((segment_index, end - trimmed_length if trimmed_length else start, end))
        locations[first_rows[index] : first_rows[index] + lengths[index]] = text_locations

    unique_ids, id_indices = np.unique(tokens.ids.numpy(), return_inverse=True)
    spellings = pd.array(list(map(tokenizer.backend.id_to_token, unique_ids.tolist())), dtype="str")
    table = pd.DataFrame(
        {
            "row": examples.rows[packing.example_indices].numpy(),
            "position": packing.positions.numpy(),
            "token": spellings.take(id_indices),
            "start": locations[:, 1],
            "end": locations[:, 2],
            "attribution": attributions.numpy(),
        }
    )
    if not all(isinstance(text, str) for text in examples.texts):
        table["segment"] = locations[:, 0]
    return table[tokens.editable.numpy() & (locations[:, 0] >= 0)].reset_index(drop=True)


def iterate_segments(token_table: pd.DataFrame, text_table: pd.DataFrame) -> Iterator[tuple[int, int, str, np.ndarray]]:
    """Yield the row, the index and the text of each segment that has tokens, and their indices in `token_table`."""
    texts = {}
    for segment_index, column in enumerate(text_table.columns.intersection(["text", "text_pair"])):
        texts[segment_index] = dict(zip(text_table["row"], text_table[column], strict=True))
    keys = pd.DataFrame({"row": token_table["row"], "segment": token_table.get("segment", 0)})
    for (row, segment_index), indices in keys.groupby(["row", "segment"]).indices.items():
        yield row, segment_index, texts[segment_index][row], indices


def build_occurrence_table(token_table: pd.DataFrame, text_table: pd.DataFrame) -> pd.DataFrame:
    """Return `row`, `segment`, `word`, `start`, `end` and the sum of its tokens' `attribution` for each occurrence."""
    ranges = token_table[["start", "end"]].to_numpy()
    attributions = token_table["attribution"].to_numpy()
    records = []
    for row, segment_index, segment, indices in iterate_segments(token_table, text_table):
        segment_attributions = attributions[indices].tolist()
        for start, end, token_indices in group_tokens_by_word(segment, ranges[indices].tolist()):
            word = unicodedata.normalize("NFC", segment[start:end].lower())
            attribution = sum(segment_attributions[index] for index in token_indices)
            records.append((row, segment_index, word, start, end, attribution))
    return pd.DataFrame(records, columns=list(_OCCURRENCE_DTYPES)).astype(_OCCURRENCE_DTYPES)


def hash_texts(text_table: pd.DataFrame) -> pd.Series:
    """Return, indexed by `row`, the hash that copies of a text share. They are no independent observations."""
    texts = text_table.set_index("row").filter(["text", "text_pair"])
    return pd.Series(map(hash_text, texts.itertuples(index=False)), index=texts.index)


def build_word_table(token_table: pd.DataFrame, text_table: pd.DataFrame) -> pd.DataFrame:
    """Return each word's mean attribution per occurrence, with a 95% interval.

    A word is `above_average` if it occurs in five texts and its interval lies above the mean of all occurrences. Those
    words come first, by the lower end of the interval, and the others follow by their mean.
    """
    occurrences = build_occurrence_table(token_table, text_table)
    clusters = occurrences["row"].map(hash_texts(text_table))
    estimates = estimate_clustered_means(occurrences["attribution"], occurrences["word"], clusters)
    names = {
        "cluster_count": "text_count",
        "mean": "mean_attribution",
        "low": "mean_attribution_low",
        "high": "mean_attribution_high",
    }
    table = estimates.rename(columns=names).rename_axis("word").reset_index()
    is_frequent = table["text_count"] >= _MIN_RANKED_TEXT_COUNT
    table["above_average"] = is_frequent & (table["mean_attribution_low"] > occurrences["attribution"].mean())
    table["rank_key"] = table["mean_attribution_low"].where(table["above_average"], table["mean_attribution"])
    return table.sort_values(["above_average", "rank_key"], ascending=False, ignore_index=True).drop(columns="rank_key")


def select_top_words(word_table: pd.DataFrame, count: int) -> pd.DataFrame:
    """Return the first `count` words that are `above_average`, or those with the largest means if under three are.

    In a small sample only function words recur, so a ranking by intervals would list those.
    """
    established_words = word_table[word_table["above_average"]]
    if len(established_words) >= _MIN_ESTABLISHED_WORD_COUNT:
        return established_words.head(count)
    return word_table.nlargest(count, "mean_attribution").reset_index(drop=True)
