"""Embedding scripts and data in the page, so that it needs no other file."""

__lazy_modules__ = ["plotly.offline"]

import base64
import gzip
import hashlib
import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from plotly.offline import get_plotlyjs

_COMPRESSION_LEVEL = 5  # higher levels take several times as long, for 3% of the size


@dataclass(frozen=True)
class Script:
    """A script's `content` as the page holds it, and the `digest` by which the page's security policy allows it."""

    content: str
    digest: str


def read_asset(name: str) -> str:
    """Return the text of the file `name` in `assets/`."""
    return (files("advlens.reports") / "assets" / name).read_text(encoding="utf-8")


def load_script(*names: str) -> Script:
    """Return the files `names` in `assets/` as one script."""
    source = "".join(map(read_asset, names))
    return Script(source, _compute_digest(source))


@cache
def load_plotly() -> Script:
    """Return the chart library of the installed `plotly` package, compressed."""
    source = get_plotlyjs()
    return Script(_compress(source), _compute_digest(source))


def compress_json(content: Any) -> str:
    """Return `content` as gzipped JSON in base64, in which no text can close the element that holds it."""
    return _compress(json.dumps(content, ensure_ascii=False, separators=(",", ":"), allow_nan=False))


def _compress(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), _COMPRESSION_LEVEL, mtime=0)).decode()


def _compute_digest(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
