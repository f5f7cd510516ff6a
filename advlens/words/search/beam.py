"""Beam search over all edits."""

from itertools import batched

from advlens.errors import require_minimum
from advlens.words.attacked_text import AttackedText, Edit
from advlens.words.scheduler import SearchCoroutine
from advlens.words.search.base import SearchContext, SearchMethod, SearchResult
from advlens.words.search.ranking import rank_spans

_EDITS_PER_REQUEST = 256  # bounds the memory for a long text, and the queries that follow its first success


class BeamSearch(SearchMethod):
    """Score every edit of the `width` best texts, keep the `width` best results, and repeat until one succeeds.

    A step may lower the score, so the search can leave a local maximum.

    Args:
        width: The number of texts that each step keeps. 1 is a greedy search over all words.
    """

    def __init__(self, width: int = 4) -> None:
        require_minimum("width", width, minimum=1)
        self.width = width

    def search(self, text: AttackedText, context: SearchContext) -> SearchCoroutine[SearchResult]:
        best = context.original
        beam = [best]
        while beam and context.remaining_queries:
            beam = yield from self._expand_beam(beam, context)
            if beam and beam[0].score.success:
                return beam[0]
            best = max([best, *beam], key=lambda result: result.score)
        return best

    def _expand_beam(self, beam: list[SearchResult], context: SearchContext) -> SearchCoroutine[list[SearchResult]]:
        """Return the first success, or else the best distinct texts with one more edit, by descending score."""
        next_beam: list[SearchResult] = []
        for parent, _ in beam:
            edits = yield from _propose_ordered_edits(parent, context)
            for edit_batch in batched(edits, _EDITS_PER_REQUEST):
                baseline = next_beam[-1].score if len(next_beam) == self.width else None
                results = yield from context.select_best(map(parent.apply_edit, edit_batch), self.width, baseline)
                if results and results[0].score.success:
                    return results[:1]
                # Two orders of the same edits give one text, which must not take two of the beam's entries.
                distinct_results = {result.text.render_segment(): result for result in next_beam + results}
                next_beam = sorted(distinct_results.values(), key=lambda result: result.score, reverse=True)
                del next_beam[self.width :]
                if not context.remaining_queries:
                    return next_beam
        return next_beam


def _propose_ordered_edits(text: AttackedText, context: SearchContext) -> SearchCoroutine[list[Edit]]:
    """Return the edits of `text`. If the query budget does not cover them, those of important spans come first."""
    edits = yield from context.propose_edits(text)
    if len(edits) <= context.remaining_queries:
        return edits
    span_indices = yield from rank_spans(text, context, list(dict.fromkeys(edit.span_index for edit in edits)))
    ranks = {span_index: rank for rank, span_index in enumerate(span_indices)}
    return sorted(edits, key=lambda edit: ranks[edit.span_index])
