"""A search that scores only the edits with the largest first-order gains."""

from collections.abc import Iterator
from operator import itemgetter

from advlens.errors import require_minimum
from advlens.words.attacked_text import AttackedText, Edit
from advlens.words.scheduler import SearchCoroutine
from advlens.words.search.base import SearchContext, SearchMethod, SearchResult
from advlens.words.search.greedy import GreedySearch

_MAX_WORD_BUDGET_FRACTION = 0.5  # of the remaining word budget, for one query; the last words are verified one by one


class GradientGuidedSearch(SearchMethod):
    """Order all edits by gradient · (new − old embedding), and send only the best to the model, several in one query.

    A group of edits is kept if it raises the score. Otherwise its edits are discarded and the group size is halved.
    The search ends when a gradient gives no improvement. A successful group is shortened by bisection.

    Args:
        edits_per_query: The maximum number of edits in a group. Fewer change fewer words, for more queries.
        queries_per_gradient: The number of groups that are scored before the gradient is computed again.
        greedy_fallback: After a failure, run `GreedySearch` on the unedited text with the remaining queries.
    """

    def __init__(self, edits_per_query: int = 4, queries_per_gradient: int = 4, greedy_fallback: bool = True) -> None:
        require_minimum("edits_per_query", edits_per_query, minimum=1)
        require_minimum("queries_per_gradient", queries_per_gradient, minimum=1)
        self.edits_per_query = edits_per_query
        self.queries_per_gradient = queries_per_gradient
        self.greedy_fallback = greedy_fallback

    def search(self, text: AttackedText, context: SearchContext) -> SearchCoroutine[SearchResult]:
        best = context.original
        while not best.score.success and context.remaining_queries:
            previous = best
            best = yield from self._follow_gradient(best, context)
            if best is previous:
                break
        if best.score.success or not self.greedy_fallback or not context.remaining_queries:
            return best
        greedy_result = yield from GreedySearch().search(text, context)
        return max(best, greedy_result, key=lambda result: (result.score.success, result.score.goal_probability))

    def _follow_gradient(self, best: SearchResult, context: SearchContext) -> SearchCoroutine[SearchResult]:
        """Return the best result from one gradient of `best.text`, which is `best` itself if none is better."""
        edits = yield from context.propose_edits(best.text)
        if context.remaining_queries > 1:  # the last query is for an edit
            gains = yield from context.estimate_gains(best.text, edits)
            edits = [edit for _, edit in sorted(zip(gains, edits, strict=True), key=itemgetter(0), reverse=True)]
        remaining_edits = iter(edits)
        group_size = self.edits_per_query
        for _ in range(self.queries_per_gradient):
            remaining_words = context.max_changed_words - best.text.changed_word_count
            group_size = max(1, min(group_size, int(remaining_words * _MAX_WORD_BUDGET_FRACTION)))
            versions = yield from _apply_edits(best.text, remaining_edits, group_size, context)
            if not versions:
                break
            (score,) = yield from context.compute_scores(versions[-1:])
            if score.success:
                return (yield from _find_earliest_success(versions, SearchResult(versions[-1], score), context))
            if score > best.score:
                best = SearchResult(versions[-1], score)
            else:
                group_size //= 2
            if not context.remaining_queries:
                break
        return best


def _apply_edits(
    text: AttackedText, edits: Iterator[Edit], edit_count: int, context: SearchContext
) -> SearchCoroutine[list[AttackedText]]:
    """Apply the next `edit_count` of `edits` that the constraints allow, and return the version after each."""
    versions = []
    for edit in edits:
        if not context.filter_edits(text, [edit]):
            continue
        edited_text = text.apply_edit(edit)
        if (yield from context.check_last_edit(edited_text)):
            text = edited_text
            versions.append(text)
            if len(versions) == edit_count:
                break
    return versions


def _find_earliest_success(
    versions: list[AttackedText], success: SearchResult, context: SearchContext
) -> SearchCoroutine[SearchResult]:
    """Bisect `versions`, of which the last is `success.text`, for a success with fewer edits."""
    low = 0
    high = len(versions) - 1
    while low < high and context.remaining_queries:
        middle = (low + high) // 2
        (score,) = yield from context.compute_scores([versions[middle]])
        if score.success:
            success = SearchResult(versions[middle], score)
            high = middle
        else:
            low = middle + 1
    return success
