"""BBAEG's three sieves, as a transformation."""

from collections.abc import Sequence
from typing import Literal, get_args

from advlens.biomed.numbers import find_number_spans
from advlens.biomed.taggers import Tagger
from advlens.biomed.vocabulary import MentionRange, load_vocabulary
from advlens.errors import require, require_choice
from advlens.text.replacement import Replacement, match_case
from advlens.words.spans import EditableSpan, SpanContext
from advlens.words.transformations.base import Transformation
from advlens.words.transformations.characters import Characters
from advlens.words.transformations.masked_lm import MaskedLM

SieveName = Literal["synonyms", "spelling", "numbers"]
_MISSPELLING_LIMIT = 6


class _NumberRespellings(Transformation):
    def propose_edits(self, spans: Sequence[SpanContext]) -> list[list[Replacement]]:
        return [list(map(span.substitute, span.span.respellings)) for span in spans]


class Biomedical(Transformation):
    """Substitute synonyms of drugs and diseases and masked-LM words, misspell words, and respell numbers.

    Args:
        vocabularies: DrugBank's vocabulary CSV, OBO or JSON Lines files. The default is those of the `biomed` extra.
        tagger: Finds the mentions instead of the vocabularies, which still supply their synonyms.
        masked_model: Proposes substitutes for words outside entities.
        sieves: The sieves to run. The most similar of their successes is kept.
        limit: The maximum number of synonyms that are tried for one word or entity.
    """

    def __init__(
        self,
        vocabularies: tuple[str, ...] = (),
        tagger: Tagger | None = None,
        masked_model: str = "distilbert/distilbert-base-uncased",
        sieves: tuple[SieveName, ...] = ("synonyms", "spelling", "numbers"),
        limit: int = 10,
    ) -> None:
        super().__init__(limit)
        require(sieves, "sieves is empty; name at least one sieve")
        for sieve in sieves:
            require_choice("an entry of sieves", sieve, get_args(SieveName))
        self.vocabularies = tuple(vocabularies)
        self.tagger = tagger
        self.masked_model = masked_model
        self.sieves = sieves
        self._masked_lm = MaskedLM(masked_model, limit=limit)
        self.context = self._masked_lm.context

    def load_resources(self) -> None:
        load_vocabulary(self.vocabularies)
        if "synonyms" in self.sieves:
            self._masked_lm.load_resources()

    def get_sieves(self) -> dict[str, Transformation]:
        transformations = {
            "synonyms": self,
            "spelling": Characters(("rotate", "symbol"), limit=_MISSPELLING_LIMIT),
            "numbers": _NumberRespellings(),
        }
        return {name: transformations[name] for name in self.sieves}

    def find_special_spans(self, texts: Sequence[str]) -> list[list[EditableSpan]]:
        if self.tagger is None:
            mentions = list(map(load_vocabulary(self.vocabularies).find_mentions, texts))
        else:
            mentions = self.tagger(texts)
        return list(map(self._create_spans, texts, mentions))

    def propose_edits(self, spans: Sequence[SpanContext]) -> list[list[Replacement]]:
        vocabulary = load_vocabulary(self.vocabularies)
        word_spans = [span for span in spans if span.span.kind == "word"]
        predictions = iter(self._masked_lm.propose_edits(word_spans) if word_spans else ())
        edits = []
        for span in spans:
            if span.span.kind == "word":
                # An ordinary word must not become a drug or a disease.
                edits.append([edit for edit in next(predictions) if not vocabulary.find_mentions(edit.text)])
            else:
                edits.append(list(map(span.substitute, span.span.synonyms)))
        return edits

    def _create_spans(self, text: str, mentions: list[MentionRange]) -> list[EditableSpan]:
        """Return the entities, then the numbers. `find_editable_spans` drops a span that overlaps an earlier one."""
        number_spans = list(find_number_spans(text))
        entity_spans = []
        for start, end in mentions:
            mention = text[start:end]
            terms = load_vocabulary(self.vocabularies).get_synonyms(mention)
            synonyms = [match_case(mention, _lower_except_acronyms(term)) for term in terms]
            # The numbers sieve also respells a number inside an entity, as in "type I diabetes".
            respellings = []
            for number in number_spans:
                if start < number.start and number.end <= end:
                    for spelling in number.respellings:
                        respellings.append(text[start : number.start] + spelling + text[number.end : end])
            entity_spans.append(EditableSpan(start, end, "entity", tuple(synonyms), tuple(respellings)))
        return entity_spans + number_spans


def _lower_except_acronyms(term: str) -> str:
    return " ".join(word if word.isupper() else word.lower() for word in term.split())
