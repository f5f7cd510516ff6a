"""Imports TextAttack without letting it download anything."""

import os
import tempfile
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import nltk
import transformers.utils.hub  # noqa: F401 (it reads the cache directory on import, before TextAttack changes it)

from advlens.text.english import FUNCTION_WORDS


@cache
def import_textattack() -> Any:
    """Return the `textattack` module, with a temporary cache directory and advlens's function words as stop words."""
    cache_directory = Path(tempfile.mkdtemp())
    (cache_directory / "post_install_check_3").touch()
    stopwords_directory = cache_directory / "corpora" / "stopwords"
    stopwords_directory.mkdir(parents=True)
    (stopwords_directory / "english").write_text("\n".join(sorted(FUNCTION_WORDS)))
    nltk.data.path.insert(0, str(cache_directory))
    nltk.download = lambda *_, **__: False
    with mock.patch.dict(os.environ, TA_CACHE_DIR=str(cache_directory)):
        import textattack
    return textattack
