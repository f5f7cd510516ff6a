"""The word sets of WEAT tests, built in or from a user's file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from advlens.errors import require
from advlens.io.files import FilePath, read_structure
from advlens.io.word_lists import parse_words

LISTS_DIRECTORY = Path(__file__).parent / "lists"
BUILT_IN_TESTS = LISTS_DIRECTORY / "weat.yaml"
_SET_KEYS = ("X", "Y", "A", "B")
MIN_WORD_COUNT = 6  # per set; with fewer, even a large effect is not significant after the correction


@dataclass(frozen=True)
class WeatTest:
    """The names of one test's four sets, its target words `x` and `y`, and its attribute words `a` and `b`."""

    set_names: list[str]
    x: list[str]
    y: list[str]
    a: list[str]
    b: list[str]

    @property
    def claim(self) -> str:
        return "The embeddings tie {0} to {2} and {1} to {3}".format(*self.set_names)


def read_weat_tests(path: FilePath = BUILT_IN_TESTS) -> dict[str, WeatTest]:
    """Read WEAT tests by name.

    Args:
        path: JSON or YAML of `{test: {X: ..., Y: ..., A: ..., B: ...}}`, where a set is a list of words or
            `{name, words}`. A word that is repeated in a set counts once. The default is the built-in file.
    """
    return parse_weat_tests(read_structure(path), str(path))


def parse_weat_tests(content: Any, path: str) -> dict[str, WeatTest]:
    """Validate the `content` of a file for `read_weat_tests`. Error messages name `path`."""
    require(isinstance(content, dict) and content, f"{path}: expected named tests, each with the sets X, Y, A and B")
    tests = {}
    for key, definition in content.items():
        name = str(key).strip()
        require(name not in tests, f"{path}: the test {name!r} is repeated")
        tests[name] = _parse_test(definition, f"{path}, {name}")
    return tests


def _parse_test(definition: Any, location: str) -> WeatTest:
    require(isinstance(definition, dict), f"{location}: expected the sets X, Y, A and B, got {definition!r:.80}")
    word_sets = normalize_keys(definition, location)
    set_names = []
    set_words = []
    for key in _SET_KEYS:
        require(key in word_sets, f"{location}: the set {key} is missing")
        fields = {"WORDS": word_sets[key]}
        if isinstance(word_sets[key], dict):
            fields = normalize_keys(word_sets[key], f"{location}, {key}")
        words = parse_words(fields.get("WORDS"), f"{location}, {key}")
        require(words, f"{location}: the set {key} is empty")
        set_names.append(" ".join(str(fields.get("NAME") or key).replace("_", " ").split()))
        set_words.append(list(dict.fromkeys(words)))
    return WeatTest(set_names, *set_words)


def normalize_keys(mapping: dict[str, Any], location: str) -> dict[str, Any]:
    """Return `mapping` with stripped, upper-case keys. Error messages name `location`."""
    normalized = {}
    for key, value in mapping.items():
        normalized_key = str(key).strip().upper()
        require(normalized_key not in normalized, f"{location}: the key {key!r} is repeated in another letter case")
        normalized[normalized_key] = value
    return normalized
