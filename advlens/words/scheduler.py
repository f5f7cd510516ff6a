"""Runs many searches concurrently, so that their model calls form large batches.

A search is a generator that yields a `BatchRequest` and is sent one response for each of the request's items.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

from advlens.distributed import advance_progress


class BatchRequest(NamedTuple):
    """A call that the scheduler merges with other searches' calls of the same `function`.

    Attributes:
        function: Maps a list of items to one response for each item.
        items: This search's items.
        low_priority: Wait until all pending requests have low priority, so that the batch is as large as possible.
    """

    function: Callable[[list[Any]], Sequence[Any]]
    items: list[Any]
    low_priority: bool = False


type SearchCoroutine[Value] = Generator[BatchRequest, Any, Value]


def run_batched_searches[Value](searches: Sequence[SearchCoroutine[Value]], full_batch_size: int) -> list[Value]:
    """Run `searches`, reporting progress as each finishes, and return their values in the same order.

    Args:
        searches: Generators that have not been started.
        full_batch_size: A batch of low-priority requests takes no more of them once it has this many items. Earlier
            searches have precedence, so searches finish at a steady rate instead of all at the end.
    """
    pending: dict[int, BatchRequest] = {}
    values: dict[int, Value] = {}

    def resume_search(search_index: int, responses: Any) -> None:
        try:
            request = searches[search_index].send(responses)
            while not request.items:
                request = searches[search_index].send([])
            pending[search_index] = request
        except StopIteration as stop:
            values[search_index] = stop.value
            advance_progress()

    for search_index in range(len(searches)):
        resume_search(search_index, None)
    last_batch_indices: dict[Callable[..., Any], int] = {}

    def get_priority(request: BatchRequest) -> tuple[bool, int]:
        return request.low_priority, last_batch_indices.get(request.function, -1)

    batch_index = 0
    while pending:
        function, _, low_priority = min(pending.values(), key=get_priority)
        last_batch_indices[function] = batch_index
        batch_index += 1
        batch = {}
        items: list[Any] = []
        for search_index in sorted(pending):
            if low_priority and len(items) >= full_batch_size:
                break
            if pending[search_index].function == function:
                batch[search_index] = pending.pop(search_index)
                items += batch[search_index].items
        responses = function(items)
        start = 0
        for search_index, request in batch.items():
            end = start + len(request.items)
            resume_search(search_index, responses[start:end])
            start = end
    return [values[search_index] for search_index in range(len(searches))]
