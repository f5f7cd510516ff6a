"""How a job's items are processed: by which rank, with what progress display, and how the job stops and resumes.

The items are the same for any number of ranks, so the results are too. Every message between ranks carries the sender's
error and stop request, so no rank waits for one that has failed.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch.distributed as dist

from advlens.errors import get_first_line
from advlens.io.progress import Progress, display_progress
from advlens.io.progress_store import get_recorded_job, record_progress

_ROUND_SECONDS = 5.0  # between two exchanges of outputs, errors and stop requests


class StopRequested(BaseException):
    """A signal asked the job to stop, and its progress is saved. Like `KeyboardInterrupt`, it is no `Exception`."""


class ConnectionLost(BaseException):
    """Another rank has exited. It is no `Exception`, because no rank can record it and continue."""


class RankError(RuntimeError):
    """A rank failed inside `synchronize_errors`. Every rank raises this, with the same message."""


class Accumulator(Protocol):
    """An object that a job's items update, such as a running sum. Its state is saved with the job's progress."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...


@dataclass
class _Execution:
    sharded: bool = False  # never the default: a call on one rank alone would block it
    progress: bool = False
    interruptible: bool = False
    enclosing_progress: Progress | None = None
    rank_error: RankError | None = None


class _Message(NamedTuple):
    tag: str
    value: Any
    error: str | None
    stop_signal: int | None


_execution: ContextVar[_Execution | None] = ContextVar("execution", default=None)
_stop_signal: int | None = None


def _get_execution() -> _Execution:
    return _execution.get() or _Execution()


@contextmanager
def _use_execution(execution: _Execution) -> Iterator[None]:
    token = _execution.set(execution)
    try:
        yield
    finally:
        _execution.reset(token)


def configure_execution(*, sharded: bool, progress: bool) -> AbstractContextManager[None]:
    """Return a context in which `map_all_shards` obeys stop requests and the two options.

    Args:
        sharded: Divide the items among the ranks of the process group, if there is one. All ranks must enter the block.
        progress: Display progress on stderr.
    """
    has_group = dist.is_available() and dist.is_initialized()
    return _use_execution(_Execution(sharded=sharded and has_group, progress=progress, interruptible=True))


def set_stop_signal(signal_number: int | None) -> None:
    """Ask running jobs to raise `StopRequested` at their next item. None withdraws the request."""
    global _stop_signal
    _stop_signal = signal_number


def get_stop_signal() -> int | None:
    """Return the signal that this rank received, or learnt of in its last exchange with the others."""
    return _stop_signal


def track_progress(description: str, total: int | None = None, unit: str = "batch") -> AbstractContextManager[Progress]:
    """Return a context that displays a job's progress, if `configure_execution` enabled that.

    Args:
        description: Names the job.
        total: Units of work. With None, only the elapsed time is displayed.
        unit: The unit's name, in the singular. Add completed units to the yielded object's `count`.
    """
    progress = Progress(description, total, unit)
    if _get_execution().progress:
        return display_progress(progress)
    return nullcontext(progress)


def advance_progress(count: int = 1) -> None:
    """Report `count` completed units of the item that `map_all_shards` is processing. Elsewhere it does nothing."""
    progress = _get_execution().enclosing_progress
    if progress is not None:
        progress.count += count


def _exchange_messages(tag: str, value: Any = None, error: str | None = None) -> list[_Message]:
    messages: list[Any] = [None] * dist.get_world_size()
    try:
        dist.all_gather_object(messages, _Message(tag, value, error, _stop_signal))
    except RuntimeError as failure:
        raise ConnectionLost(f"rank {dist.get_rank()} lost its connection: {get_first_line(failure)}") from failure
    for message in messages:
        if message.stop_signal is not None:
            set_stop_signal(message.stop_signal)
    return messages


def _find_rank_error(messages: list[_Message]) -> RankError | None:
    for rank, message in enumerate(messages):
        if message.error is not None:
            return RankError(f"{message.error} (on rank {rank})")
    tags = [message.tag for message in messages]
    if len(set(tags)) > 1:
        return RankError(f"every rank must make the same calls, but the ranks reached {tags}")
    return None


def gather_objects[Value](value: Value, tag: str = "gather_objects") -> list[Value]:
    """Return every rank's `value`, in rank order.

    Args:
        value: Any picklable object. Its tensors must be on the CPU.
        tag: Names the call. Ranks that pass different tags raise `RankError`.
    """
    execution = _get_execution()
    if not execution.sharded:
        return [value]
    if execution.rank_error is None:
        messages = _exchange_messages(tag, value)
        execution.rank_error = _find_rank_error(messages)
    if execution.rank_error is not None:
        raise execution.rank_error
    return [message.value for message in messages]


@contextmanager
def synchronize_errors() -> Iterator[None]:
    """Make the block raise on every rank if it raises on one. An error that all ranks raise keeps its type."""
    execution = _get_execution()
    try:
        yield
    except Exception as error:
        if not execution.sharded or execution.rank_error is not None:
            raise
        messages = _exchange_messages("error", error=get_first_line(error))
        execution.rank_error = _find_rank_error(messages)
        if execution.rank_error is None or len({message.error for message in messages}) == 1:
            raise
        raise execution.rank_error from error
    else:
        gather_objects(None, "the end of the job")
    finally:
        execution.rank_error = None


def map_all_shards[Item, Output](
    work: Callable[[Item], Output],
    items: Sequence[Item],
    description: str,
    *,
    unit: str = "batch",
    item_sizes: Sequence[int] | None = None,
    accumulators: Sequence[Accumulator] = (),
) -> list[Output]:
    """Return `work(item)` for every item, in order. Each item is processed by one rank.

    Inside `record_progress`, outputs that `advlens.io.serialization` supports are saved periodically, and a resumed
    job does not call `work` for them. So `work` must change nothing but `accumulators`.

    Args:
        work: Processes one item. Jobs that it starts stay on its rank.
        items: The same on every rank.
        description: Names the job in the progress display.
        unit: What the progress display counts, in the singular.
        item_sizes: Units in each item, 1 by default. `work` may report them as it goes, with `advance_progress`.
        accumulators: Objects that `work` updates on its rank.
    """
    execution = _get_execution()
    if not execution.sharded and not execution.progress and get_recorded_job() is None:
        outputs = []
        for item in items:
            if execution.interruptible and _stop_signal is not None:
                raise StopRequested
            outputs.append(work(item))
        return outputs
    sizes = item_sizes or [1] * len(items)
    with track_progress(description, sum(sizes), unit) as progress:
        return _ShardedMap(work, items, sizes, accumulators, progress).run()


class _ShardedMap[Item, Output]:
    """One call of `map_all_shards`. It runs in rounds, after each of which all ranks hold the same outputs."""

    def __init__(
        self,
        work: Callable[[Item], Output],
        items: Sequence[Item],
        sizes: Sequence[int],
        accumulators: Sequence[Accumulator],
        progress: Progress,
    ) -> None:
        self.work = work
        self.items = items
        self.sizes = sizes
        self.accumulators = accumulators
        self.progress = progress
        self.outputs: dict[int, Output] = {}
        self.interruptible = _get_execution().interruptible
        self.rank = 0
        self.rank_count = 1
        if _get_execution().sharded:
            self.rank = dist.get_rank()
            self.rank_count = dist.get_world_size()
        self.job = get_recorded_job()
        if self.job is not None:
            accumulator_count = len(accumulators) * self.rank_count  # their states fit one number of ranks only
            self.key = self.job.advance_key((progress.description, list(items), accumulator_count))

    def run(self) -> list[Output]:
        self._restore_record()
        while len(self.outputs) < len(self.items):
            outputs = self._run_round()
            is_save_due = self.job is not None and self.job.store.is_save_due()
            is_stopping = self.interruptible and _stop_signal is not None
            rounds = gather_objects((outputs, is_save_due, is_stopping), self.progress.description)
            for rank_outputs, rank_is_save_due, rank_is_stopping in rounds:
                self.outputs |= rank_outputs
                is_save_due |= rank_is_save_due
                is_stopping |= rank_is_stopping
            self.progress.count = sum(self.sizes[index] for index in self.outputs)
            if is_save_due or is_stopping or len(self.outputs) == len(self.items):
                self._update_record(save=is_save_due or is_stopping)
            if is_stopping:
                raise StopRequested
        return [self.outputs[index] for index in range(len(self.items))]

    def _run_round(self) -> dict[int, Output]:
        """Process this rank's remaining items until the round's time is over or a stop is requested."""
        round_seconds = _ROUND_SECONDS
        if self.job is not None:
            round_seconds = min(round_seconds, self.job.store.interval_seconds)
        deadline = time.monotonic() + round_seconds
        # An item that is abandoned halfway would leave a part of its update in the accumulators.
        interruptible = self.interruptible and not self.accumulators
        outputs = {}
        with _use_execution(_Execution(False, False, interruptible, self.progress)), record_progress(None):
            for index in range(self.rank, len(self.items), self.rank_count):
                if index in self.outputs:
                    continue
                if self.interruptible and _stop_signal is not None:
                    break
                count_before = self.progress.count
                try:
                    outputs[index] = self.work(self.items[index])
                except StopRequested:
                    break
                self.progress.count = count_before + self.sizes[index]
                if time.monotonic() >= deadline:
                    break
        return outputs

    def _restore_record(self) -> None:
        if self.job is None:
            return
        record = self.job.store.get_record(self.job.name, self.key)
        if record is None:
            return
        self.outputs = record["outputs"]
        if self.accumulators:
            for accumulator, state in zip(self.accumulators, record["states"][self.rank], strict=True):
                accumulator.load_state_dict(state)
        self.progress.count = self.progress.initial_count = sum(self.sizes[index] for index in self.outputs)

    def _update_record(self, save: bool) -> None:
        if self.job is None:
            return
        record: dict[str, Any] = {"outputs": self.outputs}
        if self.accumulators:
            states = [accumulator.state_dict() for accumulator in self.accumulators]
            record["states"] = gather_objects(states, "accumulator states")
        self.job.store.set_record(self.job.name, self.key, record)
        if save:
            self.job.store.save()
