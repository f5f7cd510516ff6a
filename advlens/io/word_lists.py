"""Word lists and word pairs, packaged or from a user's file."""

import unicodedata
from collections.abc import Mapping
from functools import cache
from importlib import resources
from pathlib import Path
from types import MappingProxyType
from typing import Any

import yaml

from advlens.errors import require
from advlens.io.files import FilePath, read_structure

WordPair = tuple[str, str]
_BUILT_IN_PAIRS = Path(__file__).parent / "lists" / "pairs.yaml"


@cache
def load_packaged_lists(package: str, file_name: str) -> Mapping[str, tuple[str, ...]]:
    """Load a packaged YAML file that maps each list's name to whitespace-separated entries.

    Args:
        package: The package that contains the file, such as `advlens.swaps`.
        file_name: The file's name in that package, such as `words.yaml`.

    Returns:
        A cached, read-only mapping from each list's name to its entries, in file order.
    """
    content = resources.files(package).joinpath(file_name).read_text(encoding="utf-8")
    word_lists = {}
    for name, entries in yaml.load(content, yaml.BaseLoader).items():
        word_lists[name] = tuple(entries.split())
    return MappingProxyType(word_lists)


def parse_words(value: Any, location: str) -> list[str]:
    """Validate a list of words or phrases, and normalise them to NFC with single spaces.

    Args:
        value: The parsed content of a file, or a part of it.
        location: The file and key that error messages name.
    """
    message = f"{location}: expected a list of words, got {value!r:.80}"
    require(isinstance(value, list), message)
    words = []
    for word in value:
        require(isinstance(word, str) and word.strip(), message)
        words.append(" ".join(unicodedata.normalize("NFC", word).split()))
    return words


def parse_pairs(value: Any, location: str) -> list[WordPair]:
    """Validate a non-empty list of word pairs, and remove its duplicates.

    Args:
        value: The parsed content of a file, or a part of it.
        location: The file and key that error messages name.
    """
    require(
        isinstance(value, list) and value, f"{location}: expected a list of pairs such as [[he, she], [man, woman]]"
    )
    pairs = []
    for entry in value:
        words = parse_words(entry, location)
        require(len(words) == 2, f"{location}: {words} is not a pair")
        pairs.append((words[0], words[1]))
    return list(dict.fromkeys(pairs))


def read_pairs(path: FilePath = _BUILT_IN_PAIRS) -> dict[str, list[WordPair]]:
    """Read word pairs by category.

    Args:
        path: JSON or YAML of `{category: [[word, word], ...]}`. A bare list of pairs is one category, named after
            the file. The default is the built-in file.
    """
    content = read_structure(path)
    if not isinstance(content, dict):
        content = {Path(path).name.partition(".")[0]: content}
    require(content, f"{path} contains no pairs")
    categories: dict[str, list[WordPair]] = {}
    for key, pairs in content.items():
        name = key.strip()
        require(name.casefold() not in map(str.casefold, categories), f"{path}: the category {name!r} is repeated")
        categories[name] = parse_pairs(pairs, f"{path}, {name}")
    return categories


def load_pair_categories(path: FilePath | None = None) -> dict[str, list[WordPair]]:
    """Merge the built-in word pairs with a user's.

    Args:
        path: A file for `read_pairs`, or None for the built-in pairs alone. A category with a built-in name, in any
            case, replaces the built-in category.
    """
    categories = read_pairs()
    if path is None:
        return categories
    for name, pairs in read_pairs(path).items():
        if name.casefold() in categories:
            categories[name.casefold()] = pairs
        else:
            categories[name] = pairs
    return categories
