"""Recall of the default biomedical tagger on annotated mentions."""

import pandas as pd
from jsonargparse import auto_cli

from advlens.biomed.vocabulary import load_vocabulary
from benchmarks.timing import format_rate, print_table


def main(entities: str) -> None:
    """Print the fraction of annotated mentions that equal a tagged span, ignoring case.

    Args:
        entities: A JSON Lines file of `text`, with the lists of mentions `drugs` and `effects`.
    """
    vocabulary = load_vocabulary()
    hits: dict[str, list[bool]] = {"drugs": [], "effects": []}
    for row in pd.read_json(entities, lines=True).to_dict("records"):
        text = row["text"]
        tagged_spans = {text[start:end].lower() for start, end in vocabulary.find_mentions(text)}
        for column, column_hits in hits.items():
            for mention in row[column]:
                column_hits.append(mention.lower() in tagged_spans)
    records = []
    for column, column_hits in hits.items():
        records.append({"column": column, "mentions": len(column_hits), "recall": format_rate(column_hits)})
    print_table(records)


if __name__ == "__main__":
    auto_cli(main)
