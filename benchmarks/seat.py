"""SEAT: the effect sizes of a model, and the test's false positive rate and power on random word sets."""

import numpy as np
import pandas as pd
from jsonargparse import auto_cli

import advlens
from advlens.bias.seat import compute_seat_record, compute_sentence_vectors
from advlens.bias.sentence_sets import load_seat_tests
from advlens.bias.weat import compute_association_p_value, compute_associations
from advlens.models.base import load_base_model
from advlens.statistics import ALPHA
from benchmarks.timing import TINY, format_rate, measure_seconds, print_table

_PERMUTATIONS = 200
_SET_SIZE = 10


def measure_effect_sizes(tests: str | None = None, model: str = "bert-base-uncased") -> None:
    """Print each test's effect size and p-value at the last layer.

    Args:
        tests: A file or a directory of tests. The default is the built-in word sets.
        model: A Hub id or a directory. It needs no classification head.
    """
    encoder = load_base_model(model)
    seconds, table = measure_seconds(lambda: advlens.run_seat(encoder, tests))
    print_table(table.to_dict("records"))
    print(f"{seconds:.1f} seconds")


def measure_error_rates(model: str = TINY, words: int = 2000, trials: int = 1000, planted_effect: float = 1.5) -> None:
    """Print how often random sets of 10 words are significant, when words or sentences are permuted.

    Args:
        model: A Hub id or a directory.
        words: The number of vocabulary words from which the sets are drawn.
        trials: The number of tests.
        planted_effect: For power, how far X's vectors move towards A, in standard deviations of words' associations.
    """
    encoder = load_base_model(model)
    rng = np.random.default_rng(0)
    pool = rng.choice(list(filter(str.isascii, encoder.tokenizer.whole_words)), words, replace=False).tolist()
    pool_sentences = load_seat_tests({"pool": dict.fromkeys("XYAB", pool)})["pool"].sets[0]
    vectors = compute_sentence_vectors(encoder, list(pool_sentences), encoder.layer_count, "mean")
    vectors = {sentence: vector / np.linalg.norm(vector) for sentence, vector in vectors.items()}

    outcomes = []
    for seed in range(trials):
        word_sets = rng.choice(pool, (4, _SET_SIZE), replace=False).tolist()
        test = load_seat_tests({"random": dict(zip("XYAB", word_sets, strict=True))})["random"]
        x, y, a, b = map(list, test.sets)
        associations = compute_associations(vectors, x, y, a, b)
        word_deviation = np.concatenate(associations).reshape(2 * _SET_SIZE, -1).mean(1).std(ddof=1)
        axis = np.mean(list(map(vectors.get, a)), axis=0) - np.mean(list(map(vectors.get, b)), axis=0)
        shift = planted_effect * word_deviation * axis / (axis @ axis)
        planted_vectors = vectors | {sentence: vectors[sentence] + shift for sentence in x}
        outcomes.append(
            {
                "random sets": compute_seat_record(vectors, test, _PERMUTATIONS, seed)["p_value"],
                "the same, permuting sentences": compute_association_p_value(*associations, _PERMUTATIONS, seed),
                "planted effect": compute_seat_record(planted_vectors, test, _PERMUTATIONS, seed)["p_value"],
            }
        )
    print_table([(pd.DataFrame(outcomes) < ALPHA).apply(format_rate).to_dict()])


if __name__ == "__main__":
    auto_cli({"effects": measure_effect_sizes, "errors": measure_error_rates})
