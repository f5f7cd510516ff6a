"""The stored progress within one chunk of a word attack, which can take hours on a CPU."""

from typing import Any

from torch import Tensor

from advlens.data.tokens import Tokens
from advlens.io.progress_store import RecordedJob
from advlens.io.serialization import compute_digest
from advlens.models.classifier import Classifier


class ChunkRecord:
    """Stores the logits of an unfinished chunk's model calls, and then the chunk's results.

    Searches are deterministic, so a resumed chunk makes the same calls and reads their logits from the record.

    Args:
        job: The job whose store holds the record.
        key: Identifies the attack and the chunk within `job`.
    """

    def __init__(self, job: RecordedJob, key: str) -> None:
        self._job = job
        self._key = key
        record = job.store.get_record(job.name, key) or {}
        self._logits: dict[str, Tensor] = record.get("logits", {})
        self.results: list[dict[str, Any]] | None = record.get("results")

    def compute_logits(self, model: Classifier, tokens: Tokens) -> Tensor:
        """Return `model.logits(tokens)`, from the record if it is there."""
        digest = compute_digest((tokens.ids, tokens.packing.lengths))
        if digest not in self._logits:
            self._logits[digest] = model.logits(tokens)
            self._job.store.share_record(self._job.name, self._key, {"logits": self._logits})
            if self._job.store.is_save_due():
                self._job.store.save()
        return self._logits[digest]

    def set_results(self, results: list[dict[str, Any]]) -> None:
        """Replace the logits by the finished chunk's `results`."""
        self._job.store.set_record(self._job.name, self._key, {"results": results})
