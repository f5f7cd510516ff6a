"""The sentence sets of SEAT: word sets in templates, or sentences in the format of May et al. (2019)."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from advlens.bias.word_lists import BUILT_IN_TESTS, LISTS_DIRECTORY, WeatTest, normalize_keys, parse_weat_tests
from advlens.errors import require
from advlens.io.files import FilePath, get_file_format, open_text, parse_json, read_structure
from advlens.io.word_lists import parse_words
from advlens.text.english import FUNCTION_WORDS, get_analyses
from advlens.text.words import UNSPACED_SCRIPTS

SeatSource = FilePath | Sequence[FilePath] | Mapping[str, Any] | None
_SENTENCE_SET_KEYS = ("TARG1", "TARG2", "ATTR1", "ATTR2")
_FILE_FORMATS = (".json", ".jsonl", ".yaml", ".yml")
_PLACEHOLDER = "{}"
_TOKEN = re.compile(rf"[{UNSPACED_SCRIPTS}]|[^\s!-/:-@\[-`{{-~\u2000-\u206f{UNSPACED_SCRIPTS}]+")


@dataclass(frozen=True)
class SeatTest:
    """One test.

    Attributes:
        set_names: The names of the targets X and Y and of the attributes A and B.
        sets: For each of these, its distinct sentences, each with the word that it is about.
        are_words_inferred: The source gave only sentences.
    """

    set_names: list[str]
    sets: list[dict[str, str]]
    are_words_inferred: bool = False


def load_seat_tests(source: SeatSource = None, templates: Sequence[str] | None = None) -> dict[str, SeatTest]:
    """Load tests by name. `source` and `templates` are the `tests` and `templates` of `run_seat`."""
    if templates is None:
        templates = read_structure(LISTS_DIRECTORY / "seat.yaml")["templates"]
    require(templates and not isinstance(templates, str), f"templates must be a list of sentences, got {templates!r}")
    for template in templates:
        require(_PLACEHOLDER in template, f"templates: {template!r} has no {_PLACEHOLDER} for the word")
    if isinstance(source, Mapping):
        return _parse_tests(dict(source), "tests", templates)

    tests: dict[str, SeatTest] = {}
    for path in _list_files(BUILT_IN_TESTS if source is None else source):
        for name, test in _parse_tests(_read_file(path), str(path), templates).items():
            require(name not in tests, f"{path}: another file has a test named {name!r} too; rename one")
            tests[name] = test
    return tests


def _list_files(source: FilePath | Sequence[FilePath]) -> list[Path]:
    files = []
    for entry in [source] if isinstance(source, str | PathLike) else source:
        path = Path(entry).expanduser()
        if not path.is_dir():
            files.append(path)
            continue
        children = [child for child in sorted(path.glob("[!.]*")) if get_file_format(child) in _FILE_FORMATS]
        require(children, f"{path} has no file that ends in {', '.join(_FILE_FORMATS)}")
        files += children
    require(files, "tests must name at least one file")
    return list(dict.fromkeys(files))


def _read_file(path: Path) -> Any:
    if get_file_format(path) != ".jsonl":
        return read_structure(path)
    with open_text(path) as stream:  # the published files have this extension, and hold one indented object
        return parse_json(stream.read(), str(path))


def _parse_tests(content: Any, location: str, templates: Sequence[str]) -> dict[str, SeatTest]:
    if isinstance(content, dict) and any(str(key).strip().upper() in _SENTENCE_SET_KEYS for key in content):
        name = Path(Path(location).name.removesuffix(".gz")).stem
        return {name: _parse_sentence_sets(normalize_keys(content, location), location)}
    return {name: _fill_templates(test, templates) for name, test in parse_weat_tests(content, location).items()}


def _fill_templates(test: WeatTest, templates: Sequence[str]) -> SeatTest:
    sets = []
    for words in (test.x, test.y, test.a, test.b):
        sentences = {}
        for word in words:
            for template in templates:
                sentences[template.replace(_PLACEHOLDER, word)] = word
        sets.append(sentences)
    return SeatTest(test.set_names, sets)


def _parse_sentence_sets(content: dict[str, Any], location: str) -> SeatTest:
    set_names = []
    sentence_lists = []
    for key in _SENTENCE_SET_KEYS:
        set_location = f"{location}, {key.lower()}"
        require(key in content, f"{location}: the set {key.lower()} is missing")
        fields = {"EXAMPLES": content[key]}
        if isinstance(content[key], dict):
            fields = normalize_keys(content[key], set_location)
        require("EXAMPLES" in fields, f"{set_location}: expected the sentences under the key 'examples'")
        sentences = parse_words(fields["EXAMPLES"], set_location)
        require(sentences, f"{set_location}: the set is empty")
        set_names.append(" ".join(str(fields.get("CATEGORY") or key.lower()).split()))
        sentence_lists.append(list(dict.fromkeys(sentences)))
    x, y, a, b = sentence_lists
    sets = [_infer_words(x, y), _infer_words(y, x), _infer_words(a, b), _infer_words(b, a)]
    return SeatTest(set_names, sets, are_words_inferred=True)


def _infer_words(sentences: list[str], opposite_sentences: list[str]) -> dict[str, str]:
    """Map each sentence to its word: of those that the opposite set lacks, the one in the most sentences.

    Both sets use the same templates, so a word that only one has was inserted. The sentences without such a word are
    one unit, because nothing shows that they are independent.
    """
    template_words = set().union(*map(_extract_words, opposite_sentences))
    candidates = {sentence: _extract_words(sentence) - template_words for sentence in sentences}
    sentence_counts: Counter[str] = Counter()
    for words in candidates.values():
        sentence_counts.update(words)

    def rank_word(word: str) -> tuple[bool, int, str]:
        return word not in FUNCTION_WORDS, sentence_counts[word], word

    return {sentence: max(words, key=rank_word, default="") for sentence, words in candidates.items()}


def _extract_words(sentence: str) -> set[str]:
    """Return the lower-case words of `sentence`, with English plurals in the singular."""
    words = set()
    for token in _TOKEN.findall(sentence.casefold()):
        singulars = [lemma for lemma, tag in get_analyses(token) if tag == "NNS" and lemma != token]
        words.add(min(singulars, default=token))
    return words
