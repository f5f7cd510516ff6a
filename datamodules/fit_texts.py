"""Reading `data.fit_source`: texts on which probes fit subspaces, and which are never scored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from advlens.data.classes import Classes
from advlens.errors import InputError
from datamodules.class_inference import infer_classes, select_labelled_rows
from datamodules.columns import Split
from datamodules.sources import Source
from datamodules.splits import add_sample_ranks, select_subset


@dataclass(frozen=True, eq=False)
class FitTexts:
    """The texts to fit on.

    Attributes:
        split: The source's training split, or else its only one.
        classes: Its classes, which are matched to the model's separately from those of `data.source`.
        table: The `text` and `label` of its labelled rows, or of all rows with an empty `label` if there are none.
    """

    split: Split
    classes: Classes
    table: pd.DataFrame


def create_fit_source(name: str, scored_source: Source, train_split: str | None) -> Source:
    """Return the source `name`, with the column and file options of `scored_source`."""
    has_own_subset = scored_source.subset is None or scored_source.path.exists() or scored_source.name == name
    return replace(
        scored_source,
        name=name,
        subset=scored_source.subset if has_own_subset else None,
        columns=replace(scored_source.columns, group=None),
        split_names={"train": train_split, "val": None, "test": None},
    )


def read_fit_texts(source: Source, declared_classes: Sequence[Any] | None, max_size: int | None, seed: int) -> FitTexts:
    """Read a stratified subset of at most `max_size` texts of `source`. `declared_classes` is `data.classes`."""
    try:
        splits = source.read_splits()
        split = next(splits[name] for name in ("train", "val", "test") if name in splits)
        if split.label_error is not None:
            raise InputError(split.label_error)
        classes = infer_classes([split], declared_classes or split.class_names)
    except InputError as error:
        raise InputError(f"data.fit_source: {error}") from error
    table = select_labelled_rows(split, classes)
    if table.empty:
        table = split.table.assign(label="")
    return FitTexts(split, classes, select_subset(add_sample_ranks(table, seed), max_size))
