"""Greedy search with word importance ranking."""

from collections import defaultdict

from advlens.words.attacked_text import AttackedText, Edit
from advlens.words.scheduler import SearchCoroutine
from advlens.words.search.base import SearchContext, SearchMethod, SearchResult
from advlens.words.search.ranking import rank_spans


class GreedySearch(SearchMethod):
    """Visit each span once, in the order of the recipe's `ranking`, and keep its best edit if that raises the score."""

    def search(self, text: AttackedText, context: SearchContext) -> SearchCoroutine[SearchResult]:
        # Where candidates are cheap or the ranking needs them, spans without any cost no ranking query.
        proposes_first = not context.has_contextual_candidates or context.ranking == "pwws"
        edits_by_span: dict[int, list[Edit]] = defaultdict(list)
        if proposes_first:
            for edit in (yield from context.propose_edits(text)):
                edits_by_span[edit.span_index].append(edit)
        span_indices = yield from rank_spans(text, context, list(edits_by_span) if proposes_first else None)

        best = context.original
        for span_index in span_indices:
            if proposes_first:
                edits = context.filter_edits(best.text, edits_by_span[span_index])
            else:
                edits = yield from context.propose_edits(best.text, [span_index])
            improvements = yield from context.select_best(map(best.text.apply_edit, edits), baseline=best.score)
            if improvements:
                best = improvements[0]
            has_budget = context.remaining_queries and best.text.changed_word_count < context.max_changed_words
            if best.score.success or not has_budget:
                break
        return best
