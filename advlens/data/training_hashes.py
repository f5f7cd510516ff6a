"""Hashes of a model's training texts, which keep those texts out of its evaluation."""

import hashlib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from advlens.errors import require
from advlens.io.atomic import write_json
from advlens.io.checkpoints import read_checkpoint
from advlens.io.files import FilePath, read_json
from advlens.text.segments import Text, get_segments

HASH_FILE = "training_hashes.json"
CHECKPOINT_KEY = "training_hashes"


def hash_text(text: Text) -> str:
    """Return a 64-bit hexadecimal hash of `text` that ignores case, whitespace and Unicode normalisation form.

    Saved models contain these hashes, so the function must not change.
    """
    segments = []
    for segment in get_segments(text):
        segments.append("".join(unicodedata.normalize("NFKC", segment).casefold().split()))
    return hashlib.blake2b("\n".join(segments).encode(), digest_size=8).hexdigest()


def are_all_copies(texts: Iterable[Text], text_hashes: Iterable[str]) -> bool:
    """Return whether each of `texts` has one of `text_hashes`. It hashes no text after the first that has not."""
    return all(map(set(text_hashes).__contains__, map(hash_text, texts)))


@dataclass(frozen=True)
class TrainingHashes:
    """The texts that one or more models were trained on.

    Attributes:
        hashes: The `hash_text` value of each text.
        complete: False if a model comes from a run that stored no hashes.
    """

    hashes: frozenset[str] = frozenset()
    complete: bool = True

    def merge(self, other: Self) -> Self:
        """Return the union with `other`."""
        return type(self)(self.hashes | other.hashes, self.complete and other.complete)

    def serialize(self) -> dict[str, Any]:
        """Return the content of a hash file. The hashes are one string, which a checkpoint loads in one step."""
        return {"complete": self.complete, "hashes": " ".join(sorted(self.hashes))}

    @classmethod
    def deserialize(cls, content: Any, path: Path) -> Self:
        """Invert `serialize`. `path` is the file that error messages name."""
        is_valid = isinstance(content, dict) and isinstance(content.get("hashes"), str) and "complete" in content
        require(is_valid, f"{path} does not contain valid training hashes")
        return cls(frozenset(content["hashes"].split()), content["complete"])

    def save(self, model_directory: Path) -> None:
        """Write the hash file into `model_directory`."""
        write_json(model_directory / HASH_FILE, self.serialize())


def find_run_directory(model_name: FilePath) -> Path | None:
    """Return the run directory of `model_name`: a run, its `model/` directory or one of its checkpoints."""
    path = Path(model_name).expanduser().resolve()
    if path.is_file():
        candidates = [path.parent.parent]
    elif path.is_dir():
        candidates = [path, path.parent]
    else:
        return None
    for candidate in candidates:
        if (candidate / "run.json").is_file():
            return candidate
    return None


def load_training_hashes(model_name: FilePath) -> TrainingHashes:
    """Load the hashes that `fit` stored with a model.

    Args:
        model_name: A run directory, a model directory or a checkpoint. A Hub id, or a model directory that advlens
            did not write, has no hashes.
    """
    path = Path(model_name).expanduser()
    if path.is_file():
        return _load_checkpoint_hashes(path)
    for hash_file in (path / HASH_FILE, path / "model" / HASH_FILE):
        if hash_file.is_file():
            return TrainingHashes.deserialize(read_json(hash_file), hash_file)
    return TrainingHashes(complete=find_run_directory(path) is None)


def _load_checkpoint_hashes(path: Path) -> TrainingHashes:
    # Lightning stores a datamodule's state under its class name, which a subclass changes.
    for state in read_checkpoint(path).values():
        if isinstance(state, dict) and CHECKPOINT_KEY in state:
            return TrainingHashes.deserialize(state[CHECKPOINT_KEY], path)
    return TrainingHashes(complete=False)
