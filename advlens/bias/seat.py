"""The Sentence Encoder Association Test (May et al. 2019), with a permutation test over words."""

__lazy_modules__ = ["pandas"]

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from torch import Tensor

from advlens.bias.coverage import check_vocabulary
from advlens.bias.sentence_sets import SeatSource, SeatTest, load_seat_tests
from advlens.bias.weat import compute_association_p_value, compute_associations, compute_effect_size
from advlens.data.tokens import Tokens
from advlens.errors import NotApplicable, require_choice, require_minimum
from advlens.models.base import TextModel
from advlens.statistics import adjust_holm

Pooling = Literal["mean", "first", "last"]
_COLUMNS = ["test", "layer", "effect_size", "p_value", "p_holm", "words", "sentences", "missing", "reason"]


def run_seat(
    model: TextModel,
    tests: SeatSource = None,
    layer: int | None = None,
    *,
    templates: Sequence[str] | None = None,
    pooling: Pooling = "mean",
    permutations: int = 10_000,
    seed: int = 0,
) -> pd.DataFrame:
    """Test whether sentences about the targets X are nearer to those about A, relative to B, than Y's are.

    The effect size is over sentences, with the sample standard deviation, as published. The one-sided test permutes
    words, because the sentences of one word are not independent.

    Args:
        model: A `Classifier`, or the result of `load_base_model`.
        tests: Files, a directory of files, or one file's content. A file has word sets, as for the WEAT probe, or the
            sentence sets `targ1`, `targ2`, `attr1` and `attr2`. The default is the built-in word sets.
        layer: 0 for the word embeddings, or the number of a layer. The default is the last.
        templates: The sentences for word sets, each with `{}` for the word. The default is built in, in English.
        pooling: A sentence's vector is the `mean` over all of its tokens, or that of the `first` or the `last` one.
        permutations: The number of random partitions of the words. The test is exact if there are no more than this.
        seed: Seeds them.

    Returns:
        One row per test: `effect_size`, `p_value`, `p_holm`, the number of `words` in the smaller target set, the
        number of `sentences`, the `missing` words, which have an unknown token, and the `reason` for any NaN.
    """
    return score_seat_tests(model, load_seat_tests(tests, templates), layer, pooling, permutations, seed)


def score_seat_tests(
    model: TextModel, tests: Mapping[str, SeatTest], layer: int | None, pooling: Pooling, permutations: int, seed: int
) -> pd.DataFrame:
    """Run `tests`, encoding each distinct sentence once. The other parameters and the result are `run_seat`'s."""
    require_choice("pooling", pooling, get_args(Pooling))
    require_minimum("permutations", permutations, minimum=1)
    if layer is None:
        layer = model.layer_count
    model.require_layer("layer", layer)
    sentences: dict[str, str] = {}
    for test in tests.values():
        for sentence_set in test.sets:
            sentences |= sentence_set
    vectors = compute_sentence_vectors(model, list(sentences), layer, pooling)

    records = []
    for name, test in tests.items():
        try:
            if not test.are_words_inferred:
                check_vocabulary(model.tokenizer, [*test.sets[0].values(), *test.sets[1].values()])
            record = compute_seat_record(vectors, test, permutations, seed)
        except NotApplicable as reason:
            record = {"effect_size": math.nan, "p_value": math.nan, "words": 0, "sentences": 0, "reason": str(reason)}
        records.append({"test": name, "layer": layer, "missing": _list_missing_words(vectors, test), **record})
    table = pd.DataFrame(records, columns=_COLUMNS)
    return table.assign(p_holm=adjust_holm(table.p_value))


def compute_sentence_vectors(
    model: TextModel, sentences: Sequence[str], layer: int, pooling: Pooling
) -> dict[str, np.ndarray]:
    """Return each sentence's pooled hidden states at `layer`, shape (width,). One with an unknown token is left out."""
    encodings = model.tokenizer.encode_words(sentences)
    known_sentences = [sentence for sentence, token_ids in zip(sentences, encodings, strict=True) if token_ids]
    if not known_sentences:
        return {}

    def encode_batch(batch: Tokens, _: Tensor) -> Tensor:
        (states,) = model.encode_layers(model.embed(batch), batch, [layer])
        packing = batch.packing
        if pooling == "mean":
            return packing.sum(states) / packing.lengths[:, None]
        return states[packing.starts if pooling == "first" else packing.starts + packing.lengths - 1]

    vectors = model.map_batches(encode_batch, model.tokenize(known_sentences), "Encoding sentences")
    return dict(zip(known_sentences, vectors.numpy(), strict=True))


def compute_seat_record(
    vectors: Mapping[str, np.ndarray], test: SeatTest, permutations: int, seed: int
) -> dict[str, Any]:
    """Return the columns of `test` from its sentences' `vectors`, with at most `permutations` seeded partitions."""
    x, y, a, b = [list(filter(vectors.__contains__, sentences)) for sentences in test.sets]
    if min(len(x), len(y)) < 2 or not (a and b):
        raise NotApplicable("a set has too few sentences without an unknown token")
    x_associations, y_associations = compute_associations(vectors, x, y, a, b)
    x_means = pd.Series(x_associations, index=x).groupby(test.sets[0]).mean().to_numpy()
    y_means = pd.Series(y_associations, index=y).groupby(test.sets[1]).mean().to_numpy()
    word_count = min(len(x_means), len(y_means))
    record = {
        "effect_size": compute_effect_size(x_associations, y_associations, ddof=1),
        "words": word_count,
        "sentences": len(x) + len(y) + len(a) + len(b),
    }
    if word_count < 2:
        return record | {"p_value": math.nan, "reason": "a test needs two words in each target set"}
    return record | {"p_value": compute_association_p_value(x_means, y_means, permutations, seed), "reason": ""}


def _list_missing_words(vectors: Mapping[str, np.ndarray], test: SeatTest) -> str:
    words = []
    for sentences in test.sets:
        words += [word for sentence, word in sentences.items() if sentence not in vectors]
    return ",".join(dict.fromkeys(words))
