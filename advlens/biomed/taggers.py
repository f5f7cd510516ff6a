"""Trained entity taggers, as alternatives to vocabulary look-up."""

__lazy_modules__ = ["transformers"]

from abc import ABC, abstractmethod
from collections.abc import Sequence

import transformers

from advlens.biomed.vocabulary import MentionRange
from advlens.errors import InputError, get_first_line, require
from advlens.models.loading import get_default_device, load_pretrained, silence_transformers

_MAX_LENGTH = 512
_BATCH_SIZE = 16


class Tagger(ABC):
    """Finds mentions of drugs and diseases."""

    @abstractmethod
    def __call__(self, texts: Sequence[str]) -> list[list[MentionRange]]:
        """Return the (start, end) of each text's mentions, in characters."""


class SpacyTagger(Tagger):
    """Tag the entities of a spaCy pipeline.

    Args:
        pipeline: An installed package, such as scispaCy's `en_ner_bc5cdr_md`, or a directory.
    """

    def __init__(self, pipeline: str) -> None:
        self.pipeline = pipeline
        try:
            import spacy

            self._language = spacy.load(pipeline)
        except (ImportError, OSError) as error:
            raise InputError(f"cannot load the spaCy pipeline {pipeline!r}: {get_first_line(error)}") from error

    def __call__(self, texts: Sequence[str]) -> list[list[MentionRange]]:
        mentions = []
        for document in self._language.pipe(texts):
            mentions.append([(entity.start_char, entity.end_char) for entity in document.ents])
        return mentions


class HuggingFaceTagger(Tagger):
    """Tag the entities of a Hugging Face token classifier.

    Args:
        model: A Hub id or a directory.
    """

    def __init__(self, model: str) -> None:
        self.model = model
        pretrained = load_pretrained("AutoModelForTokenClassification", model)
        require(not pretrained.untrained, f"{model} is not a trained token classifier")
        tokenizer = pretrained.tokenizer
        tokenizer.model_max_length = min(tokenizer.model_max_length, _MAX_LENGTH)
        with silence_transformers():
            self._pipeline = transformers.pipeline(
                "token-classification",
                pretrained.model,
                tokenizer=tokenizer,
                aggregation_strategy="first",
                device=get_default_device(),
            )

    def __call__(self, texts: Sequence[str]) -> list[list[MentionRange]]:
        mentions = []
        for entities in self._pipeline(list(texts), batch_size=_BATCH_SIZE):
            mentions.append([(entity["start"], entity["end"]) for entity in entities])
        return mentions
