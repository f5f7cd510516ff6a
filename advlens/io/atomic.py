"""Files that are written completely or not at all."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

TEMPORARY_PREFIX = ".writing-"
_RUST_OS_ERROR = re.compile(r"\(os error (\d+)\)")  # how safetensors and tokenizers report an errno


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and move the file or directory written there to `path` if the block succeeds.

    Raises:
        OSError: The write failed, for example on a full disk. Its `filename` is `path`, whichever library wrote.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=TEMPORARY_PREFIX) as directory_name:
            temporary_directory = Path(directory_name)
            temporary_path = temporary_directory / path.name
            yield temporary_path
            _apply_umask_to_tensor_files(temporary_directory)
            if path.is_dir():
                shutil.move(path, temporary_directory / ".replaced")
            temporary_path.replace(path)
    except Exception as error:
        error_number = _find_write_errno(error, path.parent)
        if error_number is None:
            raise
        raise OSError(error_number, os.strerror(error_number), str(path)) from error


def _apply_umask_to_tensor_files(directory: Path) -> None:
    """safetensors creates files that only their owner can read, whatever the umask."""
    reference_file = directory / ".mode"
    reference_file.touch()
    for tensor_file in directory.rglob("*.safetensors"):
        shutil.copymode(reference_file, tensor_file)


def _find_write_errno(error: BaseException | None, directory: Path) -> int | None:
    """Return the errno of the failed write in `directory` that led to `error`, if there was one."""
    while error is not None:
        if isinstance(error, OSError) and error.errno:
            if error.filename is None or str(error.filename).startswith((str(directory), str(directory.absolute()))):
                return error.errno
            return None
        if match := _RUST_OS_ERROR.search(str(error)):
            return int(match[1])
        error = error.__context__
    return None


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    """Write `content` to `path` atomically, as strict JSON without NaN."""
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")
