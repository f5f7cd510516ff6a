"""Partial results of long jobs, stored so that a resumed run does not compute them again."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from advlens.io.atomic import write_atomically
from advlens.io.serialization import UnsupportedValue, compute_digest, decode_value, encode_value

DEFAULT_INTERVAL_SECONDS = 300.0


class ProgressStore:
    """Records by job name, held in memory on every rank and saved periodically by the rank that has a directory.

    Args:
        directory: Receives one file for each job, and is read at once if it exists. None stores nothing on disk.
        interval_seconds: Minimum time between two periodic saves.
    """

    def __init__(self, directory: Path | None = None, interval_seconds: float = DEFAULT_INTERVAL_SECONDS) -> None:
        self.directory = directory
        self.interval_seconds = interval_seconds
        self.jobs: dict[str, dict[str, Any]] = {}
        self._modified_jobs: set[str] = set()
        self._save_time = time.monotonic()
        if directory is not None:
            for path in directory.glob("*.pt"):
                self.jobs[path.stem] = torch.load(path, map_location="cpu", weights_only=True)

    def get_record(self, job: str, key: str) -> Any:
        """Return a copy of the record of `job` under `key`, or None."""
        return decode_value(self.jobs.get(job, {}).get(key))

    def set_record(self, job: str, key: str, record: Any) -> None:
        """Keep a copy of `record` for the next `save`. A record that `encode_value` does not support is dropped."""
        try:
            encoded_record = encode_value(record)
        except UnsupportedValue:
            return
        self.share_record(job, key, encoded_record)

    def share_record(self, job: str, key: str, record: Any) -> None:
        """Keep `record` itself, which must consist of CPU tensors and built-in types. This suits one that grows."""
        self.jobs.setdefault(job, {})[key] = record
        self._modified_jobs.add(job)

    def is_save_due(self) -> bool:
        return time.monotonic() - self._save_time >= self.interval_seconds

    def save(self) -> None:
        """Write the jobs that changed since the last call."""
        if self.directory is not None:
            for job in self._modified_jobs:
                with (
                    write_atomically(self.directory / f"{job}.pt") as temporary_path,
                    temporary_path.open("wb") as file,
                ):
                    torch.save(self.jobs[job], file)
        self._modified_jobs.clear()
        self._save_time = time.monotonic()

    def clear(self) -> None:
        """Delete all records."""
        self.jobs.clear()
        self._modified_jobs.clear()
        self._save_time = time.monotonic()
        if self.directory is not None and self.directory.exists():
            shutil.rmtree(self.directory)


@dataclass
class RecordedJob:
    """A deterministic sequence of calls whose outputs go to `store`.

    Each call's key is a hash of its inputs and of the previous key. If a resumed job makes other calls than the
    interrupted one, no later record matches.
    """

    store: ProgressStore
    name: str
    key: str = ""

    def advance_key(self, inputs: object) -> str:
        self.key = compute_digest((self.key, inputs))
        return self.key


_recorded_job: ContextVar[RecordedJob | None] = ContextVar("recorded_job", default=None)


def get_recorded_job() -> RecordedJob | None:
    return _recorded_job.get()


@contextmanager
def record_progress(store: ProgressStore | None, identity: object = None) -> Iterator[None]:
    """Store the outputs of each `map_all_shards` call in the block, and reuse those that are already stored.

    Args:
        store: None switches recording off during the block.
        identity: Plain values that determine the block's outputs, such as a name and a fingerprint of the weights.
    """
    job = None
    if store is not None:
        job = RecordedJob(store, compute_digest(identity))
    token = _recorded_job.set(job)
    try:
        yield
    finally:
        _recorded_job.reset(token)
