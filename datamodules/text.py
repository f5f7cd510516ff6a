"""The datamodule for text classification."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from advlens.data.classes import Classes
from advlens.data.description import FitData, compute_json_digest, compute_split_fingerprint
from advlens.data.embedding_dataset import StoredDataset
from advlens.data.examples import Examples
from advlens.data.training_hashes import (
    CHECKPOINT_KEY,
    TrainingHashes,
    are_all_copies,
    find_run_directory,
    hash_text,
    load_training_hashes,
)
from advlens.errors import InputError, require, require_minimum
from advlens.io.files import FilePath, read_json
from advlens.swaps.gender import Level
from advlens.swaps.groups import load_swaps
from advlens.text.segments import get_segments
from datamodules.augmentation import augment_table, require_matching_language
from datamodules.batches import create_scoring_loader, create_training_loader
from datamodules.cache import tokenize_cached
from datamodules.class_inference import infer_classes, select_labelled_rows
from datamodules.columns import Columns, Split
from datamodules.fit_texts import FitTexts, create_fit_source, read_fit_texts
from datamodules.sources import Source
from datamodules.split_names import SPLIT_OPTIONS
from datamodules.splits import add_missing_splits, add_sample_ranks, select_subset
from datamodules.unlabelled import require_no_label_column

if TYPE_CHECKING:
    from advlens.models.classifier import Classifier

_SPLITS_BY_STAGE = {"fit": ("train", "val", "test"), "validate": ("val",), "test": ("test",), "predict": ()}


def _is_unlabelled(table: pd.DataFrame) -> bool:
    return bool((table.label == "").all())


class TextDataModule(LightningDataModule):
    """Texts and their labels from the Hub or from files.

    Args:
        source: `demo`, a Hub dataset id, a CSV, TSV, Excel, JSON Lines or Parquet file, a directory of such files
            named train, validation and test, or a .txt file with one text per line.
        subset: The Hub dataset's configuration, such as `sst2`.
        text_column: The column of texts, if it has no conventional name.
        pair_column: The column with the second text of sentence pairs, if it has no conventional name.
        label_column: The column of labels, if it has no conventional name.
        classes: The data's labels, in the order of the model's outputs. By default they are read from the data.
        max_length: Truncate texts to this many tokens. The default is the model's limit.
        max_train: Train on a stratified subset of this many texts.
        max_val: Validate on a stratified subset of this many texts. The default is `max_test`.
        max_test: Test on a stratified subset of this many texts.
        val_share: The fraction of the training data held out for validation, if the source has no validation split.
        test_share: The fraction of the data held out for testing, if the source has no test split.
        batch_size: Texts per training batch, summed over all devices.
        augment: Add each text's swaps to the training data: `gender`, `religion`, or the path of a swap table.
        augment_level: Which words `gender` swaps: `pronouns`, `names` or `full`.
        shuffle_labels: Permute the training labels at random, for a control model.
        embeddings: Train on this dataset in embedding space, which `features` wrote, with its embedding matrix frozen.
        split_seed: Seeds splits and subsets. It is separate from the training seed, so that runs share their test data.
        column_names: The columns of a file that has no header, such as `[label,text]`.
        encoding: The encoding of text files, such as `cp1252`, `latin-1` or `utf-16`.
        train_split: The Hub split, or the file in the directory, to train on.
        validation_split: The Hub split, or the file in the directory, to validate on.
        test_split: The Hub split, or the file in the directory, to test on.
        group_column: The column with each text's group, for metrics by group. An empty cell means no group.
        fit_source: For evaluation: another source, on which the probes fit their subspaces. It is read with the same
            options. The default is the training split, or cross-fitting if `source` has none.
        ignore_labels: For evaluation: score every text, and start attacks from the model's predictions.
    """

    def __init__(
        self,
        source: str = "demo",
        subset: str | None = None,
        text_column: str | None = None,
        pair_column: str | None = None,
        label_column: str | None = None,
        classes: list[int | str | bool | float] | None = None,
        max_length: int | None = None,
        max_train: int | None = None,
        max_val: int | None = None,
        max_test: int | None = None,
        val_share: float = 0.1,
        test_share: float = 0.2,
        batch_size: int = 32,
        augment: str | None = None,
        augment_level: Level = "names",
        shuffle_labels: bool = False,
        embeddings: str | None = None,
        split_seed: int = 0,
        column_names: list[str] | None = None,
        encoding: str = "utf-8",
        train_split: str | None = None,
        validation_split: str | None = None,
        test_split: str | None = None,
        group_column: str | None = None,
        fit_source: str | None = None,
        ignore_labels: bool = False,
    ) -> None:
        super().__init__()
        sizes = {"max_train": max_train, "max_val": max_val, "max_test": max_test, "batch_size": batch_size}
        for option, size in sizes.items():
            if size is not None:
                require_minimum(f"data.{option}", size, minimum=1)
        for option, fraction in {"val_share": val_share, "test_share": test_share}.items():
            require(0 < fraction < 1, f"data.{option} must be between 0 and 1, got {fraction}")
        require_minimum("data.split_seed", split_seed, minimum=0)
        require(classes is None or len(classes) > 1, f"data.classes must have two or more labels, got {classes}")

        self.source = Source(
            name=source,
            subset=subset,
            columns=Columns(text_column, pair_column, label_column, group_column, ignore_labels),
            column_names=column_names,
            encoding=encoding,
            split_names={"train": None if fit_source else train_split, "val": validation_split, "test": test_split},
        )
        self.fit_source = create_fit_source(fit_source, self.source, train_split) if fit_source else None
        self.declared_classes = classes
        self.max_length = max_length
        self.max_sizes = {"train": max_train, "val": max_val or max_test, "test": max_test}
        self.val_share = val_share
        self.test_share = test_share
        self.batch_size = batch_size
        self.swaps = load_swaps(augment, augment_level) if augment else {}
        self.shuffle_labels = shuffle_labels
        self.stored = StoredDataset(embeddings) if embeddings else None
        self.split_seed = split_seed
        self.seed = torch.initial_seed() % 2**32  # for the order of the training batches

        self.tables: dict[str, pd.DataFrame] = {}  # `text`, `label` and any `group` of train, val, test, predict, fit
        self.classes = Classes([], ordered=False)
        self._stage = "predict"  # the first stage that needed labels, once there is one
        self._is_fitting = False
        self._use_whole_file = False
        self._are_labels_optional = False
        self._unlabelled_splits: list[Split] = []  # those that are used without labels
        self._fit_texts: FitTexts | None = None
        self._inherited_hashes = TrainingHashes()
        self._train_labels: set[str] = set()  # before `max_train` applies
        self._excluded_counts: dict[str, int] = {}
        self._unlabelled_count = 0
        self._empty_text_count = 0
        self._examples: dict[str, Examples] = {}

    def exclude_training_texts(self, model_names: Iterable[FilePath], *, use_whole_file: bool = False) -> None:
        """Leave the texts that these models were trained on out of the val and test splits. Call it before `setup`.

        Args:
            model_names: Run directories, model directories, checkpoints or Hub ids. Only what `fit` wrote has hashes.
            use_whole_file: For commands that train nothing: all of a source without splits, other than `demo`, is
                scored. If one of the models' runs was trained on exactly that source, it keeps that run's splits.
        """
        if self.tables:
            raise RuntimeError("exclude_training_texts must be called before setup")
        training_sources = set()
        for name in model_names:
            self._inherited_hashes = self._inherited_hashes.merge(load_training_hashes(name))
            if run_directory := find_run_directory(name):
                data_info = read_json(run_directory / "run.json").get("data", {})
                training_sources.add(data_info.get("file") or data_info.get("source"))
        if use_whole_file and self.source.name != "demo" and self.source.split_names["train"] is None:
            self._use_whole_file = (
                self.source.compute_file_digest() or self._get_source_name()
            ) not in training_sources

    def allow_unlabelled_data(self) -> None:
        """Let `validate` and `test` score a source without labels, from the predictions. Call it before `setup`."""
        self._are_labels_optional = True

    def save_training_hashes(self, model_directory: Path) -> None:
        """Write the hashes of the training texts, and those of the initial model's, into `model_directory`."""
        self._inherited_hashes.merge(self._train_split_hashes).save(model_directory)

    def state_dict(self) -> dict[str, Any]:
        """Return the training hashes, which Lightning stores in each checkpoint."""
        hashes = self._inherited_hashes
        if self._is_fitting:
            hashes = hashes.merge(self._train_split_hashes)
        return {CHECKPOINT_KEY: hashes.serialize()}

    def setup(self, stage: str) -> None:
        """Read and split the source for `fit`, `validate`, `test` or `predict`. `examples` tokenises after `bind`."""
        require(
            stage != "fit" or self.fit_source is None,
            "data.fit_source is for `test` and `validate`: in `fit`, the probes fit on the training split",
        )
        if not self.tables or (self._stage == "predict" and stage != "predict"):
            self._read_tables(stage)
        if stage == "fit":
            self._is_fitting = True
            self._validate_training_labels()
        for split in _SPLITS_BY_STAGE[stage]:
            self._require_split(split, stage)

    def _read_tables(self, stage: str) -> None:
        splits = self.source.read_splits()
        is_scored_whole = self._use_whole_file and set(splits) == {"train"}
        if is_scored_whole:
            splits = {"test": splits["train"]}
        self._empty_text_count = sum(split.empty_text_count for split in splits.values())
        if stage != "predict":
            self._read_classes(splits, stage)
            tables = self._select_labelled_tables(splits)
            if is_scored_whole and stage == "validate":
                tables = {"val": tables["test"]}
            self._build_tables(tables, stage)
            self._read_fit_texts()
        self._stage = stage
        predict_table = next(splits[name].table for name in ("test", "val", "train") if name in splits)
        predict_table = predict_table.assign(label=predict_table.label.str.casefold())
        self.tables["predict"] = select_subset(add_sample_ranks(predict_table, self.split_seed), self.max_sizes["test"])

    def _read_classes(self, splits: dict[str, Split], stage: str) -> None:
        self.source.require_labels(splits, optional=self._are_labels_optional)
        source_classes = next((split.class_names for split in splits.values() if split.class_names), None)
        self.classes = infer_classes(splits.values(), self.declared_classes or source_classes)
        if stage == "fit" and self.classes.ambiguity is not None:
            raise InputError(self.classes.ambiguity)

    def _select_labelled_tables(self, splits: dict[str, Split]) -> dict[str, pd.DataFrame]:
        """Drop the unlabelled rows. Without test labels, `val` becomes `test` unless `validation_split` chose it.

        If labels are optional, an unlabelled split keeps its rows when an option names it, or no split has labels.
        """
        tables = {name: select_labelled_rows(split, self.classes) for name, split in splits.items()}
        has_labels = any(map(len, tables.values()))
        are_labels_optional = self._are_labels_optional and (has_labels or not self.source.columns.names_label_column)
        labelled_tables = {}
        self._unlabelled_count = 0
        for name, split in splits.items():
            table = tables[name]
            if table.empty and are_labels_optional and (not has_labels or self.source.split_names[name] is not None):
                table = split.table.assign(label="")
                self._unlabelled_splits.append(split)
            self._unlabelled_count += len(split.table) - len(table)
            if len(table):
                labelled_tables[name] = table
            elif self.source.split_names[name] is not None:
                raise InputError(f"{split.location} has no labels: set {SPLIT_OPTIONS[name]} to a labelled split")
        if not labelled_tables:
            split = next(iter(splits.values()))
            raise InputError(f"{split.location} has no labels: set data.label_column to one of {split.column_names}")
        # The training split may lack groups. A validation split that is held out from it then has none either.
        for name in [name for name in labelled_tables if name != "train"] or labelled_tables:
            self.source.require_groups(splits[name])
        if "test" not in labelled_tables and "val" in labelled_tables and self.source.split_names["val"] is None:
            labelled_tables["test"] = labelled_tables.pop("val")
        return labelled_tables

    def _build_tables(self, labelled_tables: dict[str, pd.DataFrame], stage: str) -> None:
        tables = add_missing_splits(labelled_tables, self.val_share, self.test_share, self.split_seed)
        if "train" in tables:
            self._train_labels = set(tables["train"].label)
            self.tables["train"] = self._build_train_table(tables.pop("train"))
        excluded_hashes = self._inherited_hashes.hashes
        if stage == "fit" and excluded_hashes and "train" in self.tables:
            # A resumed run inherits its checkpoint's hashes, and must score the same texts as the uninterrupted run.
            excluded_hashes -= self._train_split_hashes.hashes
        for name, table in tables.items():
            if excluded_hashes:
                is_excluded = table.text.map(hash_text).isin(excluded_hashes)
                self._excluded_counts[name] = int(is_excluded.sum())
                table = table[~is_excluded]
            self.tables[name] = select_subset(table, self.max_sizes[name])

    def _read_fit_texts(self) -> None:
        if self.fit_source is None:
            return
        self._fit_texts = read_fit_texts(
            self.fit_source, self.declared_classes, self.max_sizes["train"], self.split_seed
        )
        if _is_unlabelled(self._fit_texts.table):
            self._unlabelled_splits.append(self._fit_texts.split)
        self.tables.pop("train", None)
        self.tables["fit"] = self._fit_texts.table

    def _build_train_table(self, table: pd.DataFrame) -> pd.DataFrame:
        table = select_subset(table, self.max_sizes["train"])
        if self.shuffle_labels:
            shuffled_labels = table.label.sample(frac=1, random_state=self.split_seed + 1)
            table = table.assign(label=shuffled_labels.to_numpy())
        if self.swaps:
            require_matching_language(table, self.swaps, "data.augment")
            table = augment_table(table, self.swaps)
        return table

    @cached_property
    def _train_split_hashes(self) -> TrainingHashes:
        return TrainingHashes(frozenset(map(hash_text, self.tables["train"].text)))

    def _require_split(self, split: str, stage: str) -> None:
        require(
            split in self.tables,
            f"{self.source.name} has no labelled {split} split for `{stage}`: set {SPLIT_OPTIONS[split]}, "
            "or set data.source to a single file to hold out the missing splits from it",
        )
        require(
            len(self.tables[split]),
            f"the model was trained on every text of the {split} split of {self.source.name}: "
            "set data.source to texts that it has not seen",
        )

    def _validate_training_labels(self) -> None:
        self._require_split("train", "fit")
        if self.classes.ambiguity is not None:
            raise InputError(self.classes.ambiguity)
        require(
            len(self._train_labels) > 1,
            f"the training data has only the label {min(self._train_labels)!r}; it needs two or more",
        )
        require(
            self.tables["train"].label.nunique() > 1,
            f"data.max_train is {self.max_sizes['train']}, which leaves one class; training needs two or more",
        )
        missing_labels = sorted(set(self.classes.names) - self._train_labels)
        if missing_labels and not self.classes.ordered:
            raise InputError(
                f"the label {missing_labels[0]!r} is not in the training data: correct it or set data.classes"
            )

    def get_messages(self) -> list[str]:
        """Return the console lines that say which texts were left out, and what overlap remains. Call `setup` first."""
        messages = []
        if self._empty_text_count:
            messages.append(f"Rows with an empty text, left out: {self._empty_text_count:,}.")
        if self._unlabelled_count:
            messages.append(f"Rows without a label, left out: {self._unlabelled_count:,}.")
            if self._are_labels_optional:
                messages.append("To score those too, from the model's predictions, set data.ignore_labels to true.")
        for source_split in self._unlabelled_splits:
            if column_names := list(source_split.unused_columns):
                messages.append(f"Columns of {source_split.location} that are not read as labels: {column_names}.")
        for split in _SPLITS_BY_STAGE[self._stage]:
            if count := self._excluded_counts.get(split):
                messages.append(f"Texts that the model was trained on, left out of the {split} split: {count:,}.")
        if self._stage != "predict" and not self._inherited_hashes.complete:
            messages.append(
                "The overlap with the model's training texts is unknown: it comes from a format-1 run, "
                "which stored no hashes of them."
            )
        if not self._is_fitting:
            return messages
        if count := self._count_test_texts_in_train():
            messages.append(f"Texts of the source's test split that are also in its training split: {count:,}.")
        if count := len(self._train_labels) - self.tables["train"].label.nunique():
            messages.append(f"Classes with no training text at data.max_train {self.max_sizes['train']}: {count:,}.")
        return messages

    def get_label_names(self, model: Classifier) -> list[str]:
        """Return the names that the outputs of `model` must have: a trained model's names, or the data's classes."""
        if self.stored is not None:
            return list(self.stored.provenance["classes"])
        if model.trained:
            return model.label_names
        return list(self.classes.names)

    def get_embedding_matrix(self, model: Classifier) -> Tensor | None:
        """Return the matrix of `data.embeddings`, shape (vocab_size, embedding_dim), that `model` must keep frozen."""
        if self.stored is None:
            return None
        require(
            model.table.shape == self.stored.table.shape,
            f"data.embeddings has an embedding matrix of shape {tuple(self.stored.table.shape)}, "
            f"but the model's is {tuple(model.table.shape)}",
        )
        return self.stored.table

    def bind(self, model: Classifier) -> None:
        """Use the tokenizer of `model`, and the class indices of `get_label_names(model)`. The model is unchanged."""
        by_position = self.declared_classes is not None
        label_names = self.get_label_names(model)
        require_no_label_column(self._unlabelled_splits, label_names)
        self._class_indices = self.classes.match_outputs(label_names, by_position)
        if self._fit_texts is not None:
            try:
                self._fit_class_indices = self._fit_texts.classes.match_outputs(label_names, by_position)
            except InputError as error:
                raise InputError(f"data.fit_source: {error}") from error
        self._model = model
        self._examples = {}

    def examples(self, split: str) -> Examples | None:
        """Return the tokenised `train`, `val`, `test` or `predict` split, or None if it is missing or empty.

        With `fit_source`, its texts are the `train` split.
        """
        class_indices = self._class_indices
        table = self.tables.get(split)
        if split == "train" and self._fit_texts is not None:
            class_indices = self._fit_class_indices
            table = self._fit_texts.table
        if table is None or table.empty:
            return None
        if split not in self._examples:
            texts = list(table.text)
            self._examples[split] = Examples(
                texts,
                labels=torch.tensor([class_indices.get(label, -1) for label in table.label]),
                tokens=tokenize_cached(self._model.tokenizer, texts),
                rows=torch.arange(len(texts)),
                groups=list(table.group) if "group" in table else None,
                labels_are_predictions=_is_unlabelled(table),
            )
        return self._examples[split]

    def get_fit_data(self, scored_split: str) -> FitData:
        """Return which texts the probes fit on when they score `scored_split`."""
        fit_table = self.tables.get("fit", self.tables.get("train"))
        if fit_table is None or are_all_copies(fit_table.text, map(hash_text, self.tables[scored_split].text)):
            return "folds"
        return "train" if self._fit_texts is None else "fit_source"

    def _get_source_name(self) -> str:
        return self.source.path.name if self.source.path.exists() else self.source.name

    def get_all_texts(self) -> set[str]:
        """Return every text of every split, with the segments of a pair as separate texts."""
        texts: set[str] = set()
        for table in self.tables.values():
            for text in table.text:
                texts.update(get_segments(text))
        return texts

    def _count_test_texts_in_train(self) -> int:
        if "test" not in self.tables or "train" not in self.tables:
            return 0
        return int(self.tables["test"].text.map(hash_text).isin(self._train_split_hashes.hashes).sum())

    def describe(self) -> dict[str, Any]:
        """Return the sizes, fingerprints and overlap of the splits, for `run.json`."""
        tables = {split: table for split, table in self.tables.items() if split != "predict"} or self.tables
        fingerprints = {}
        groups = {}
        for split, table in sorted(tables.items()):
            fingerprints[split] = compute_split_fingerprint(table.text, table.label)
            if "group" in table:
                groups[split] = list(table.group)
        overlap_count = None
        if self._inherited_hashes.complete:
            overlap_count = self._count_test_texts_in_train()
        return {
            "source": self._get_source_name(),
            "file": self.source.compute_file_digest(),
            "fingerprint": compute_json_digest(fingerprints),
            "fingerprints": fingerprints,
            "group_fingerprint": compute_json_digest(groups) if groups else None,
            "sizes": {split: len(table) for split, table in tables.items()},
            "classes": self.classes.names,
            "unlabelled": self._unlabelled_count,
            "empty_texts": self._empty_text_count,
            "excluded_training_texts": self._excluded_counts.get("test", 0),
            "test_texts_in_train": overlap_count,
        }

    def _get_rank_and_world_size(self) -> tuple[int, int]:
        if self.trainer is None:
            return 0, 1
        return self.trainer.global_rank, self.trainer.world_size

    def _create_scoring_loader(self, split: str) -> DataLoader:
        examples = self.examples(split)
        assert examples is not None  # checked by `setup`
        rank, world_size = self._get_rank_and_world_size()
        return create_scoring_loader(examples, self._model.split_batches(examples.tokens), rank, world_size)

    def train_dataloader(self) -> DataLoader:
        examples = self.stored or self.examples("train")
        assert examples is not None  # checked by `setup`
        rank, world_size = self._get_rank_and_world_size()
        require(
            self.batch_size >= world_size,
            f"data.batch_size must be >= the number of devices, {world_size}, got {self.batch_size}",
        )
        return create_training_loader(examples, self.batch_size, self.seed, rank, world_size)

    def val_dataloader(self) -> DataLoader:
        return self._create_scoring_loader("val")

    def test_dataloader(self) -> DataLoader:
        return self._create_scoring_loader("test")

    def predict_dataloader(self) -> DataLoader:
        return self._create_scoring_loader("predict")
