"""Reading text, JSON and YAML files."""

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

import yaml

from advlens.errors import InputError, get_first_line, require

FilePath = str | PathLike[str]
MAX_FILE_GIB = 2
_SURROGATE = re.compile("[\ud800-\udfff]")


class DecodingError(InputError):
    """A file's bytes are not valid in the requested encoding."""


def get_file_format(path: FilePath) -> str:
    """Return the lower-case extension of `path`, such as `.csv`, ignoring a final `.gz`."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def resolve_file(path: FilePath) -> Path:
    """Expand `~` in `path`, and check that it is a file of at most `MAX_FILE_GIB` GiB."""
    file = Path(path).expanduser()
    require(file.is_file(), f"there is no file {path}")
    size_gib = file.stat().st_size / 2**30
    require(
        size_gib <= MAX_FILE_GIB,
        f"{path} is {size_gib:.1f} GiB; files are read into memory, and the limit is {MAX_FILE_GIB} GiB",
    )
    return file


@contextmanager
def open_text(path: FilePath, encoding: str = "utf-8") -> Iterator[TextIO]:
    """Open a text file without translating its line endings. Read errors become `InputError`s that name the file.

    Args:
        path: The file. It is decompressed if its name ends in `.gz`.
        encoding: A Python codec name. UTF-8 may start with a byte-order mark.
    """
    file = resolve_file(path)
    codec = codecs.lookup(encoding).name
    if codec == "utf-8":
        codec = "utf-8-sig"
    open_file = gzip.open if file.suffix.lower() == ".gz" else open
    try:
        with open_file(file, "rt", encoding=codec, newline="") as stream:
            yield stream
    except UnicodeError as error:
        raise DecodingError(
            f"{path} is not {encoding.upper()} text; save it as UTF-8 (in Excel, 'CSV UTF-8')"
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {get_first_line(error)}") from error


def _replace_surrogates(value: Any) -> Any:
    """Replace lone surrogates, which a JSON escape can encode but tokenizers and UTF-8 writers reject."""
    if isinstance(value, str) and not value.isascii():
        return _SURROGATE.sub("\ufffd", value)
    if isinstance(value, list):
        return [_replace_surrogates(item) for item in value]
    return value


def _build_json_object(items: list[tuple[str, Any]]) -> dict[str, Any]:
    json_object = {}
    for key, value in items:
        if key in json_object:
            raise InputError(f"the key {key!r} is repeated; merge its values or delete one")
        json_object[key] = _replace_surrogates(value)
    return json_object


_JSON_DECODER = json.JSONDecoder(object_pairs_hook=_build_json_object)


def parse_json(text: str, location: str) -> Any:
    """Parse JSON, rejecting repeated keys.

    Args:
        text: One JSON value.
        location: The file, and the line if any, that error messages name.
    """
    try:
        return _JSON_DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{location} is not valid JSON: {error}") from error
    except InputError as error:
        raise InputError(f"{location}: {error}") from error


class _UniqueKeyComposer(yaml.composer.Composer):
    """Rejects repeated keys, of which PyYAML would keep only the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        mapping_node = super().compose_mapping_node(anchor)
        keys = set()
        for key_node, _ in mapping_node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                continue
            if key_node.value in keys:
                line_number = key_node.start_mark.line + 1
                raise yaml.YAMLError(
                    f"the key {key_node.value!r} is repeated on line {line_number}; merge its values or delete one"
                )
            keys.add(key_node.value)
        return mapping_node


class _StringLoader(_UniqueKeyComposer, yaml.BaseLoader):
    """Loads every scalar as a string."""


class _TypedLoader(_UniqueKeyComposer, yaml.SafeLoader):
    """Loads numbers, booleans and nulls with their types."""


def read_structure(path: FilePath, typed: bool = False) -> Any:
    """Read a JSON or YAML file, rejecting repeated keys.

    Args:
        path: A `.json` file is parsed as JSON, and any other as YAML.
        typed: Convert YAML scalars to numbers, booleans and None. By default they stay strings, so that "no" and
            "on" are words.
    """
    with open_text(path) as stream:
        content = stream.read()
    if get_file_format(path) == ".json":
        return parse_json(content, str(path))
    try:
        return yaml.load(content, _TypedLoader if typed else _StringLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


def read_json(path: Path) -> Any:
    """Return the content of the JSON file `path`, or an empty mapping if it does not exist."""
    if not path.exists():
        return {}
    return read_structure(path)
