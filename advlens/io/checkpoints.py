"""Reading the checkpoints that `fit` writes."""

from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from advlens.errors import InputError, get_first_line, require
from advlens.io.files import FilePath


def read_checkpoint(path: FilePath) -> dict[str, Any]:
    """Return the content of an advlens checkpoint, with its tensors mapped from the file."""
    try:
        checkpoint = torch.load(Path(path).expanduser(), map_location="cpu", weights_only=True, mmap=True)
    except (OSError, RuntimeError, UnpicklingError) as error:
        raise InputError(f"cannot read the checkpoint {path}: {get_first_line(error)}") from error
    require(isinstance(checkpoint, dict) and "classifier" in checkpoint, f"{path} is not a checkpoint of advlens")
    return checkpoint
