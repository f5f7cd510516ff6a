"""Assigning a directory's files, or a Hub dataset's splits, to train, val and test."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from advlens.errors import InputError, require
from advlens.io.files import get_file_format
from advlens.io.tables import TABLE_FORMATS

SPLIT_OPTIONS = {"train": "data.train_split", "val": "data.validation_split", "test": "data.test_split"}
_STANDARD_NAMES = {"train": {"train"}, "val": {"validation", "valid", "val", "dev"}, "test": {"test"}}
# A name that contains one of these words may be the split, but may also be its labels, its predictions or a part of it.
_SIMILAR_WORDS = {
    "train": re.compile(r"train(ing)?(set|data)?"),
    "val": re.compile(r"(val|valid|validation|dev|devel|development)(set|data)?"),
    "test": re.compile(r"(test|tests|testing|eval|evaluation|holdout|heldout)(set|data)?"),
}
_SHARD_SUFFIX = re.compile(r"-(?P<index>\d+)-of-(?P<count>\d+)(-[0-9a-f]+)?(?=\.)")
_UNSUPPORTED_FORMATS = (".txt", ".xls", ".xlsm", ".ods", ".arrow", ".feather", ".pkl", ".zip", ".bz2", ".xz", ".zst")


def list_data_files(directory: Path) -> dict[str, list[Path]]:
    """Group a directory's data files by name. The shards `train-00000-of-00002.parquet`, ... are `train.parquet`."""
    groups = defaultdict(list)
    for file in sorted(directory.iterdir()):
        is_hidden = file.name.startswith((".", "~$"))
        if not is_hidden and get_file_format(file) in (*TABLE_FORMATS, *_UNSUPPORTED_FORMATS):
            groups[_SHARD_SUFFIX.sub("", file.name)].append(file)
    return dict(groups)


def require_all_shards(files: list[Path]) -> None:
    """Raise `InputError` unless `files` is one unsharded file or one complete set of shards."""
    for file in files:
        expected_count = 1
        if match := _SHARD_SUFFIX.search(file.name):
            expected_count = int(match["count"])
        require(
            len(files) == expected_count,
            f"{file} implies {expected_count} file(s) for its split, but there are {len(files)}: "
            "add the missing shards or remove the extra files",
        )


def assign_splits(
    available_names: Collection[str], requested_names: Mapping[str, str | None], location: str
) -> dict[str, str]:
    """Choose the file or Hub split for each of `train`, `val` and `test` that the source has.

    Args:
        available_names: A Hub dataset's split names, or the keys of `list_data_files`.
        requested_names: The value of each split's option, or None.
        location: The directory or Hub id that error messages name.
    """
    assignment: dict[str, str] = {}
    for split, requested_name in requested_names.items():
        if requested_name is None:
            continue
        name = _find_requested_name(available_names, requested_name, SPLIT_OPTIONS[split], location)
        require(name not in assignment.values(), f"{SPLIT_OPTIONS[split]} is {name!r}, which another split also uses")
        assignment[split] = name

    for split, standard_names in _STANDARD_NAMES.items():
        if split in assignment:
            continue
        matches = []
        for name in available_names:
            is_readable = get_file_format(name) not in _UNSUPPORTED_FORMATS
            if is_readable and _get_stem(name) in standard_names and name not in assignment.values():
                matches.append(name)
        require(len(matches) < 2, f"{location} has {matches}: keep one, or choose it with {SPLIT_OPTIONS[split]}")
        if matches:
            assignment[split] = matches[0]

    unused_names = [name for name in available_names if name not in assignment.values()]
    for split in ("test", "val", "train"):
        # A user who names the test split has seen the other candidates, such as MNLI's second validation split.
        is_settled = split in assignment or (split == "val" and requested_names.get("test") is not None)
        if not is_settled and any(_resembles_split(name, split) for name in unused_names):
            option = SPLIT_OPTIONS[split]
            if split == "val" and "test" not in assignment:
                option += " or data.test_split"
            raise InputError(describe_unused_names(location, split, unused_names, option))
    require(
        assignment,
        f"{location} has no train, validation or test split in {', '.join(TABLE_FORMATS)} format: "
        f"set data.train_split or data.test_split to one of {unused_names}",
    )
    return {split: assignment[split] for split in SPLIT_OPTIONS if split in assignment}


def describe_unused_names(location: str, split: str, unused_names: list[str], option: str) -> str:
    """Return the error message for a `split` that is missing while `location` has `unused_names`."""
    message = f"{location} has no {split} split under a standard name: set {option} to one of {unused_names}"
    if any(get_file_format(name) in _UNSUPPORTED_FORMATS for name in unused_names):
        message += f" (the supported formats are {', '.join(TABLE_FORMATS)})"
    if any(map(get_file_format, unused_names)):
        message += ", or set data.source to a single file"
    return message


def _get_stem(name: str) -> str:
    return name.partition(".")[0].casefold()


def _resembles_split(name: str, split: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return any(_SIMILAR_WORDS[split].fullmatch(word.lower()) for word in words)


def _find_requested_name(available_names: Collection[str], requested_name: str, option: str, location: str) -> str:
    if requested_name in available_names:
        return requested_name
    key = _SHARD_SUFFIX.sub("", requested_name).casefold()
    matches = [name for name in available_names if f"{name.casefold()}.".startswith(f"{key}.")]
    require(matches, f"{option} is {requested_name!r}, but {location} has {list(available_names)}")
    require(len(matches) == 1, f"{option} is {requested_name!r}, which matches {matches}: give the whole file name")
    return matches[0]
