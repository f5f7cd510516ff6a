"""Run directories for the tests: the committed ones, and small ones that are written without a model."""

import re
from pathlib import Path

import pandas as pd

from advlens import Paired, Result, Run
from advlens.runs.section import Section
from advlens.runs.writer import RunWriter

DATA_DIRECTORY = Path(__file__).parent / "data"


def write_run(run_directory, result, *, heading=None, fingerprint="same", seed=0, config="", **data):
    """`data` are further entries of `data` in `run.json`."""
    data["fingerprints"] = {"test": fingerprint}
    writer = RunWriter(run_directory, f"seed_everything: {seed}\n{config}", command="test", data=data, seed=seed)
    writer.write_result(heading or Section("Probe"), result, "test/")
    writer.finish()
    return Run(run_directory)


def build_accuracy_result(correct_count, text_count=100, *, name="accuracy", settings=None, **fields):
    """The first `correct_count` texts are correct. `fields` are further fields of the `Result`."""
    table = pd.DataFrame({"row": range(text_count)})
    table["correct"] = table["row"] < correct_count
    paired = Paired("outcomes", "correct", id="accuracy", settings=settings or {})
    scalars = {"accuracy": correct_count / text_count}
    return Result(scalars=scalars, tables={"outcomes": table}, paired={name: paired}, **fields)


def write_attributed_run(run_directory, texts, attribute, *, class_names=("negative", "positive"), **options):
    """Write a run whose tokens are the words of `texts`, each with the attribution `attribute(word)`.

    Text i has the label i modulo the class count, the radius (i + 1) / 100, and is flipped if i is even.
    """
    token_records = []
    text_records = []
    for row, text in enumerate(texts):
        segments = [text] if isinstance(text, str) else text
        for segment_index, segment in enumerate(segments):
            for match in re.finditer(r"\S+", segment):
                token_records.append((row, segment_index, match[0], match.start(), match.end(), attribute(match[0])))
        label = row % len(class_names)
        record = {"row": row, **dict(zip(["text", "text_pair"], segments, strict=False)), "label": label}
        attacked_prediction = label if row % 2 else (label + 1) % len(class_names)
        record |= {"prediction": label, "attacked_prediction": attacked_prediction}
        text_records.append(record | {"margin": 2.0, "attacked_margin": 1.0 if row % 2 else -1.0})
    tokens = pd.DataFrame(token_records, columns=["row", "segment", "token", "start", "end", "attribution"])
    words = tokens.groupby(tokens["token"].rename("word"))["attribution"].mean().sort_values(ascending=False)
    tables = {
        "attributed_texts": pd.DataFrame(text_records),
        "token_attributions": tokens,
        "word_attributions": words.reset_index(name="mean_attribution"),
        "top_attributed_words": words.head(20).reset_index(name="mean_attribution").assign(above_average=True),
        "radii": pd.DataFrame({"row": range(len(texts))}).eval("radius = (row + 1) / 100"),
    }
    heading = Section("Attribution", id="attribution")
    return write_run(run_directory, Result(tables=tables), heading=heading, classes=list(class_names), **options)
