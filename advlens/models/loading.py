"""Loading a model from the Hub, a model directory, a PEFT adapter or a run directory, without running its code."""

__lazy_modules__ = ["transformers"]

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch
import transformers

from advlens.errors import InputError, get_first_line, require
from advlens.models.adapters import load_adapter_model
from advlens.models.weights import load_weights, require_finite_weights

ModelName = str | PathLike[str]


@dataclass(frozen=True)
class Pretrained:
    """A loaded Hugging Face model in evaluation mode, and its tokenizer.

    Attributes:
        untrained: Names of the head's weights that the checkpoint did not supply, which are random.
    """

    model: Any
    tokenizer: Any
    untrained: list[str]


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Suppress transformers' warnings and progress bars. `load_pretrained` checks what they would report."""
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()


def load_pretrained(
    auto_class: str, name: ModelName, dtype: torch.dtype | str = torch.float32, **options: Any
) -> Pretrained:
    """Load a model and its tokenizer on the CPU. A PEFT adapter is merged into its base model.

    Args:
        auto_class: The name of a `transformers.AutoModel...` class.
        name: A Hub id, a `save_pretrained` directory or a run directory.
        dtype: The dtype of the weights. `auto` is the checkpoint's.
        options: Values that override the config's, such as `num_labels`.

    Raises:
        InputError: If the files are unreadable, a weight outside the head is missing, or a weight is not finite.
    """
    source = _resolve_source(name)
    try:
        with silence_transformers():
            if transformers.utils.has_file(source, "adapter_config.json"):
                model, untrained, tokenizer_source = load_adapter_model(auto_class, source, dtype, options)
            else:
                model, untrained = load_weights(getattr(transformers, auto_class), source, dtype=dtype, **options)
                tokenizer_source = source
            tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_source, trust_remote_code=False)
    except InputError:
        raise
    except Exception as error:  # each file format's reader raises different exception types
        raise InputError(
            f"cannot load the model {str(name)!r}; give a Hub id, a model directory or a run directory "
            f"({get_first_line(error)})"
        ) from error
    require(
        len(tokenizer) > len(tokenizer.all_special_ids),
        f"{name} has no tokenizer files: save the tokenizer into the same directory",
    )
    require_finite_weights(model, str(name))
    return Pretrained(model, tokenizer, untrained)


def _resolve_source(name: ModelName) -> str:
    """Return the Hub id or the directory that holds the model's files."""
    path = Path(name).expanduser()
    if (path / "run.json").exists():
        require((path / "model").is_dir(), f"the run {name} holds no model: only a finished `fit` saves one")
        return str(path / "model")
    if path.is_dir():
        require(
            (path / "config.json").exists() or (path / "adapter_config.json").exists(),
            f"{name} is neither a run directory nor a model directory (no config.json or adapter_config.json)",
        )
        return str(path)
    return str(name)


def get_default_device() -> torch.device:
    """Return the CUDA device if there is one, and otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
