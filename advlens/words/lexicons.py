"""Reading synonym lexicons."""

import re
import unicodedata
from itertools import permutations
from pathlib import Path
from typing import Any

import pandas as pd

from advlens.errors import require
from advlens.io.files import FilePath, get_file_format, read_structure
from advlens.io.tables import normalize_column_name, read_table
from advlens.io.word_lists import WordPair, parse_pairs, parse_words
from advlens.runs.reader import Run

Lexicon = dict[str, list[str]]
_LIST_SEPARATOR = re.compile(r"[;|]|,(?!\d)|\S\s*\n\s*\S")


def read_lexicon(path: FilePath) -> Lexicon:
    """Return the synonyms of each word that has any, in file order.

    Args:
        path: One of:
            JSON or YAML of `{word: [synonym, ...]}` or `[[word, synonym], ...]`;
            JSON Lines of `{"lemmas": [...]}`, in which the lemmas of a line are all synonyms;
            a table with the columns `word` and `synonym`;
            the run directory of a word attack, for the substitutions that it made.
    """
    if Path(path).expanduser().is_dir():
        substitutions = Run(Path(path).expanduser()).table("substitutions")
        substitutions = substitutions[substitutions.synonym.fillna("") != ""]  # without deletions
        pairs = list(zip(map(str, substitutions.word), map(str, substitutions.synonym), strict=True))
    elif get_file_format(path) in {".json", ".yaml", ".yml"}:
        pairs = _parse_structure(read_structure(path), path)
    else:
        pairs = _parse_table(read_table(path, ["word", "synonym"]), path)
    require(pairs, f"{path} contains no synonyms")
    lexicon: Lexicon = {}
    for word, synonym in dict.fromkeys(pairs):
        lexicon.setdefault(word, []).append(synonym)
    return lexicon


def _parse_structure(content: Any, path: FilePath) -> list[WordPair]:
    if not isinstance(content, dict):
        return parse_pairs(content, str(path))
    pairs = []
    for key, synonyms in content.items():
        word = " ".join(unicodedata.normalize("NFC", key).split())
        for synonym in parse_words(synonyms, f"{path}, {key}"):
            pairs.append((word, synonym))
    return pairs


def _parse_table(table: pd.DataFrame, path: FilePath) -> list[WordPair]:
    table = table.rename(columns=normalize_column_name)
    pairs: list[WordPair] = []
    if "lemmas" in table:
        for line_number, lemmas in table.lemmas.items():
            words = parse_words(lemmas, f"{path}, line {line_number}")
            pairs += permutations(dict.fromkeys(words), 2)
        return pairs
    for column in ("word", "synonym"):
        count = list(table).count(column)
        require(count == 1, f"{path} needs one column `word` and one column `synonym`, but has {list(table)}")
    for line_number, word, synonym in table[["word", "synonym"]].itertuples():
        location = f"{path}, line {line_number}"
        for column, cell in (("word", word), ("synonym", synonym)):
            require(isinstance(cell, str) and cell.strip(), f"{location}: expected a {column}, got {cell!r:.80}")
            require(not _LIST_SEPARATOR.search(cell), f"{location}: the {column} {cell!r} is a list; use one row each")
        pairs += parse_pairs([[word, synonym]], location)
    return pairs
