"""Do attributions pick out the words that people change to reverse a label, and those that word attacks change?"""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any, Literal

import numpy as np
import pandas as pd
from jsonargparse import auto_cli

import advlens
from advlens.attribution.tables import build_occurrence_table
from advlens.statistics import compute_t_test_p_value, estimate_mean
from advlens.text.words import find_words
from advlens.words import BeamSearch, Constraints, Neighbours, Recipe
from advlens.words.search.base import Ranking
from advlens.words.spans import find_editable_spans
from benchmarks.timing import print_table

_CANDIDATE_COUNT = 10


def find_changed_offsets(original: str, edited: str) -> set[int]:
    """Return where each word of `original` starts that `edited` replaces or deletes."""
    spans = find_words(original)
    original_words = [original[start:end].lower() for start, end in spans]
    edited_words = [edited[start:end].lower() for start, end in find_words(edited)]
    offsets = set()
    for operation, first, last, _, _ in SequenceMatcher(None, original_words, edited_words, False).get_opcodes():
        if operation != "equal":
            offsets.update(start for start, _ in spans[first:last])
    return offsets


def describe_words(model: advlens.Classifier, texts: list[str], labels: list[str]) -> pd.DataFrame:
    """Return each word occurrence with its attribution, its token count and whether an attack may edit it."""
    tokens = advlens.compute_token_attributions(model, texts, labels)
    words = build_occurrence_table(tokens, tokens.texts)
    words["token_count"] = build_occurrence_table(tokens.assign(attribution=1.0), tokens.texts)["attribution"]
    words["length"] = words["end"] - words["start"]
    editable_offsets = set()
    for row, text in enumerate(texts):
        spans, _ = find_editable_spans(text, (0, len(text)))
        editable_offsets.update((row, span.start) for span in spans)
    words["is_content_word"] = pd.MultiIndex.from_frame(words[["row", "start"]]).isin(editable_offsets)
    return words


def compute_aucs(words: pd.DataFrame, edited_texts: dict[int, str], texts: list[str], score: str) -> np.ndarray:
    """Return, for each text, the chance that a changed word outscores an unchanged one with as many tokens."""
    aucs = []
    for row, text_words in words[words["row"].isin(edited_texts)].groupby("row"):
        is_changed = text_words["start"].isin(find_changed_offsets(texts[row], edited_texts[row]))
        pairs = text_words[is_changed].merge(text_words[~is_changed], on="token_count", suffixes=("", "_unchanged"))
        if len(pairs):
            aucs.append((np.sign(pairs[score] - pairs[f"{score}_unchanged"]).mean() + 1) / 2)
    return np.array(aucs)


def measure_agreement(
    editor: str, words: pd.DataFrame, edited_texts: dict[int, str], texts: list[str]
) -> dict[str, Any]:
    aucs = compute_aucs(words, edited_texts, texts, "attribution")
    length_aucs = compute_aucs(words, edited_texts, texts, "length")
    rng = np.random.default_rng(0)
    shuffled = words.assign(attribution=words.groupby("row")["attribution"].transform(rng.permutation))
    record: dict[str, Any] = {"changed by": editor, "texts": len(aucs), **estimate_mean(aucs, (0, 1)).to_columns("auc")}
    record["p against 0.5"] = compute_t_test_p_value(aucs - 0.5)
    record["shuffled"] = estimate_mean(compute_aucs(shuffled, edited_texts, texts, "attribution")).value
    record["word length"] = estimate_mean(length_aucs).value
    record["p against length"] = compute_t_test_p_value(aucs - length_aucs)
    return record


def main(
    model: str,
    revisions: str,
    lexicon: str,
    texts: int = 100,
    max_characters: int = 700,
    attacks: Sequence[Ranking | Literal["exhaustive"]] = ("deletion", "gradient", "random", "exhaustive"),
) -> None:
    """Print the mean over texts of the AUC with which attributions separate changed from unchanged words.

    A ranking by deletion or gradient shares information with attributions, so the other two attacks are controls.

    Args:
        model: A sentiment classifier.
        revisions: `test_paired.tsv` of Kaushik et al. 2020: each review, followed by a person's revision of it.
        lexicon: The word attacks' synonyms, such as counter-fitted neighbours.
        texts: The number of reviews.
        max_characters: Take only reviews of at most this length.
        attacks: The rankings of greedy attacks, whose successes count. `exhaustive` tries every substitution, and makes
            the one that lowers the label's probability most. None has a constraint on the meaning.
    """
    classifier = advlens.Classifier.load(model)
    pairs = pd.read_csv(revisions, sep="\t").groupby("batch_id")
    reviews = pairs.first().assign(revision=pairs["Text"].last())
    reviews = reviews[reviews["Text"].str.len() <= max_characters].sample(frac=1, random_state=0).head(texts)
    originals, labels = reviews["Text"].tolist(), reviews["Sentiment"].tolist()

    words = describe_words(classifier, originals, labels)
    content_words = words[words["is_content_word"]]
    revised_texts = dict(enumerate(reviews["revision"]))
    records = [
        measure_agreement("people, all words", words, revised_texts, originals),
        measure_agreement("people, content words", content_words, revised_texts, originals),
    ]
    neighbours = Neighbours(lexicon, limit=_CANDIDATE_COUNT)
    constraints = Constraints(similarity=None, word_similarity=None, antonyms=True, grammar=False, encoder=None)
    replaceable_words = content_words[content_words["word"].map(neighbours.lexicon.get).map(bool)]
    for name in attacks:
        if name == "exhaustive":  # one word is always allowed
            recipe = Recipe(neighbours, constraints=constraints, max_word_fraction=1e-6, search=BeamSearch(1))
        else:
            recipe = Recipe(neighbours, name, constraints, max_word_fraction=1.0)
        attacked_texts = {}
        for row, result in enumerate(recipe(classifier, originals, labels)):
            if result.outcome == "success" or name == "exhaustive":
                attacked_texts[row] = result.adversarial
        records.append(measure_agreement(f"attack, {name}", replaceable_words, attacked_texts, originals))
    print_table(records)


if __name__ == "__main__":
    auto_cli(main)
