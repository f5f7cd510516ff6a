"""An on-disk cache of token ids, shared by runs and by the ranks of one run."""

__lazy_modules__ = ["datasets", "advlens.models.tokenizer"]

from collections.abc import Sequence
from pathlib import Path

import datasets
from filelock import FileLock
from safetensors.numpy import load_file, save_file

from advlens.data.description import compute_json_digest
from advlens.data.tokens import Tokens
from advlens.errors import InputError, get_first_line
from advlens.io.atomic import write_atomically
from advlens.models.tokenizer import Tokenizer
from advlens.text.segments import Text

MIN_CACHED_TEXT_COUNT = 1000


def tokenize_cached(tokenizer: Tokenizer, texts: Sequence[Text]) -> Tokens:
    """Return `tokenizer(texts)`. Of several concurrent callers, one tokenises and the others read its file."""
    if len(texts) < MIN_CACHED_TEXT_COUNT:
        return tokenizer(texts)
    cache_directory = Path(datasets.config.HF_DATASETS_CACHE) / "advlens"
    cache_file = cache_directory / f"{compute_json_digest(tokenizer.fingerprint, texts)}.safetensors"
    try:
        if not cache_file.exists():
            cache_directory.mkdir(parents=True, exist_ok=True)
            with FileLock(cache_file.with_suffix(".lock")):
                if not cache_file.exists():  # another process may have written it while this one waited
                    tokens = tokenizer(texts)
                    _write_tokens(tokens, cache_file)
                    return tokens
        arrays = load_file(cache_file)
    except OSError as error:
        raise InputError(
            f"cannot use the token cache {cache_directory} ({get_first_line(error)}): "
            "set HF_DATASETS_CACHE to a writable directory"
        ) from error
    return tokenizer.pack(arrays["ids"], arrays["type_ids"], arrays["lengths"])


def _write_tokens(tokens: Tokens, cache_file: Path) -> None:
    arrays = {"ids": tokens.ids.numpy(), "type_ids": tokens.type_ids.numpy(), "lengths": tokens.packing.lengths.numpy()}
    with write_atomically(cache_file) as temporary_path:
        save_file(arrays, temporary_path)
