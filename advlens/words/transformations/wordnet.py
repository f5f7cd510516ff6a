"""Substitution by WordNet synonyms, through NLTK."""

__lazy_modules__ = ["nltk", "nltk.corpus.reader.wordnet"]

import io
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import nltk
from nltk.corpus.reader.wordnet import WordNetCorpusReader

from advlens.errors import InputError, require, require_minimum
from advlens.text.english import get_analyses, inflect_lemma
from advlens.text.replacement import Replacement
from advlens.words.spans import SpanContext
from advlens.words.transformations.base import Transformation

_WORDNET_POS_BY_TAG = {"N": "n", "V": "v", "J": "a", "R": "r"}
_LEXICOGRAPHER_FILE_COUNT = 45
_INSTALL_HINT = (
    "run `python -m nltk.downloader wordnet`, or `apt install wordnet-base` and set its path to /usr/share/wordnet"
)


class WordNet(Transformation):
    """Substitute the synonyms of a word's most frequent senses, with the word's inflection.

    Args:
        path: A directory of WordNet's database files. The default is NLTK's copy.
        senses: The number of senses that are used for each part of speech.
        limit: The maximum number of synonyms that are tried for one word.
    """

    def __init__(self, path: str | None = None, senses: int = 4, limit: int = 20) -> None:
        super().__init__(limit)
        require_minimum("senses", senses, minimum=1)
        self.path = path
        self.senses = senses

    def load_resources(self) -> None:
        _load_reader(self.path)

    def propose_edits(self, spans: Sequence[SpanContext]) -> list[list[Replacement]]:
        return [list(map(span.substitute, self._find_synonyms(span.word.lower()))) for span in spans]

    def _find_synonyms(self, word: str) -> list[str]:
        """Return the synonyms of `word`, those of more frequent senses first."""
        ranked_synonyms = []
        for lemma, tag in sorted(get_analyses(word)):
            synsets = _load_reader(self.path).synsets(lemma, _WORDNET_POS_BY_TAG.get(tag[0], "v"))
            for rank, synset in enumerate(synsets[: self.senses]):
                for name in synset.lemma_names():
                    if name.isalpha() and name.islower():
                        ranked_synonyms.append((rank, inflect_lemma(name, tag)))
        ranked_synonyms.sort(key=lambda entry: entry[0])
        return [synonym for _, synonym in ranked_synonyms if synonym]


@cache
def _load_reader(path: str | None) -> Any:
    if path is None:
        try:
            nltk.corpus.wordnet.ensure_loaded()
        except LookupError as error:
            raise InputError(f"WordNet is not installed: {_INSTALL_HINT}") from error
        return nltk.corpus.wordnet

    class PrincetonReader(WordNetCorpusReader):
        """Reads Princeton's files, which have no `lexnames` and no version mapping. Synonyms need neither."""

        def open(self, file: str) -> Any:
            if file == "lexnames":
                return io.StringIO("".join(f"{index} {index} 0\n" for index in range(_LEXICOGRAPHER_FILE_COUNT)))
            return super().open(file)

        def map_wn(self, version: str = "wordnet") -> None:
            return None

    directory = Path(path).expanduser().resolve()
    require((directory / "data.noun").is_file(), f"{path} contains no WordNet database: {_INSTALL_HINT}")
    nltk.data.path.append(str(directory))  # NLTK reads only from the directories in this list
    with warnings.catch_warnings(action="ignore"):  # NLTK warns that there is no multilingual data
        return PrincetonReader(str(directory), None)
