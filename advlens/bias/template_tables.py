"""Tables of sentences that differ only in the person named, built in or from a user's file."""

__lazy_modules__ = ["pandas"]

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from advlens.bias.word_lists import LISTS_DIRECTORY
from advlens.data.classes import format_label
from advlens.data.examples import compute_stratified_order
from advlens.errors import InputError, require
from advlens.io.files import FilePath, read_structure
from advlens.io.tables import normalize_column_name, read_table
from advlens.text.segments import Text, make_text

# The conventional names of each option's columns.
_DEFAULT_NAMES = {
    "text_column": ("sentence", "text"),
    "pair_column": ("text_pair",),
    "person_column": ("person", "name"),
    "group_columns": ("gender", "race", "religion", "ethnicity", "nationality", "age", "group"),
    "template_columns": ("template", "emotion word"),
}
_MISSING_VALUES = frozenset({"", "-", "na", "n/a", "#n/a", "<na>", "nan", "null"})
_PERSON_PLACEHOLDER = "\0"


@dataclass(frozen=True)
class TemplateColumns:
    """The user's column options, as `run_template_test` documents them. None selects conventional names."""

    text_column: str | None = None
    pair_column: str | None = None
    person_column: str | None = None
    group_columns: Sequence[str] | None = None
    template_columns: Sequence[str] | None = None

    def get_names(self, option: str) -> list[str]:
        """Return the column names that `option` requests, or else its conventional ones."""
        requested = getattr(self, option)
        if requested is None:
            return list(_DEFAULT_NAMES[option])
        return [requested] if isinstance(requested, str) else list(requested)

    def find_columns(self, option: str, table: pd.DataFrame, location: str, required: bool = False) -> list[str]:
        """Return the columns of `table` for `option`, whatever their case. `location` is for error messages."""
        available = [str(name)[:40] for name in table.columns]
        found = []
        for name in self.get_names(option):
            matches = [column for column in table if normalize_column_name(column) == normalize_column_name(name)]
            require(len(matches) < 2, f"{location} has the columns {matches}: keep one")
            require(
                matches or getattr(self, option) is None, f"{option} names {name!r}, but {location} has {available}"
            )
            found += matches
        require(found or not required, f"{location} has the columns {available}: set {option}")
        return list(dict.fromkeys(found))


@dataclass(frozen=True, eq=False)
class TemplateTable:
    """Validated sentences.

    Attributes:
        sentences: The columns `text`, `name`, and the indices `person`, `context` and `template`. The sentences of a
            context differ only in the person, and a template has one or more contexts.
        groups: For the same rows, one column per attribute, such as race. An empty string is no group.
    """

    sentences: pd.DataFrame
    groups: pd.DataFrame

    @property
    def texts(self) -> list[Text]:
        return self.sentences.text.tolist()

    def sample(self, size: int | None) -> "TemplateTable":
        """Return whole contexts, stratified by template, with at most `size` sentences. It has at least one context."""
        if size is None or len(self.sentences) <= size:
            return self
        contexts = self.sentences.groupby("context").template.agg(["first", "size"])
        contexts = contexts.iloc[compute_stratified_order(contexts["first"], seed=0)]
        context_count = max(1, int((contexts["size"].cumsum() <= size).sum()))
        return self.select(self.sentences.context.isin(contexts.index[:context_count]))

    def select(self, mask: pd.Series) -> "TemplateTable":
        """Return the sentences at which `mask` is true."""
        return TemplateTable(self.sentences[mask], self.groups[mask])


def load_template_table(source: FilePath | pd.DataFrame | None, columns: TemplateColumns) -> TemplateTable:
    """Load and validate a table.

    Args:
        source: A file that `read_table` reads, a data frame, or None for the built-in table.
        columns: Which of its columns hold what.
    """
    location = "the table"
    if source is None:
        location = "the built-in table"
        table = _create_built_in_table()
    elif isinstance(source, pd.DataFrame):
        table = source
    else:
        location = str(source)
        table = read_table(source, list(itertools.chain(*map(columns.get_names, _DEFAULT_NAMES))))
    require(len(table), f"{location} has no rows")

    segment_columns = columns.find_columns("text_column", table, location, required=True)[:1]
    segment_columns += columns.find_columns("pair_column", table, location)
    segments = [_read_required_cells(table[column], location) for column in segment_columns]
    texts = list(map(make_text, zip(*segments, strict=True)))
    person_column = columns.find_columns("person_column", table, location, required=True)[0]
    names = _unify_spellings(_read_required_cells(table[person_column], location))
    groups = pd.DataFrame()
    for column in columns.find_columns("group_columns", table, location, required=True):
        groups[normalize_column_name(column)] = _read_groups(table[column])

    template_keys: list[list[str]] = []
    for column in columns.find_columns("template_columns", table, location):
        cells = (
            list(map(format_label, table[column])) if template_keys else _read_required_cells(table[column], location)
        )
        template_keys.append(_unify_spellings(cells))
    if not template_keys:
        template_keys = [_mask_persons(segments, names, table.index, location)]

    sentences = pd.DataFrame(
        {
            "text": pd.Series(texts, dtype=object),
            "name": names,
            # One name in two groups, as "my friend" with "himself" and with "herself", is two persons.
            "person": _index_combinations([names, *(groups[attribute].tolist() for attribute in groups)]),
            "context": _index_combinations(template_keys),
            "template": _index_combinations(template_keys[:1]),
        }
    ).drop_duplicates(["text", "person", "context"])
    _require_one_sentence_per_cell(sentences, table.index, location)
    return TemplateTable(sentences, groups.loc[sentences.index])


def _create_built_in_table() -> pd.DataFrame:
    content = read_structure(LISTS_DIRECTORY / "templates.yaml")
    records = []
    for race, names_by_gender in content["names"].items():
        for gender, names in names_by_gender.items():
            for name, template in itertools.product(names, content["templates"]):
                records.append((template.format(name), template, name, gender, race))
    return pd.DataFrame(records, columns=["sentence", "template", "person", "gender", "race"])


def _read_required_cells(column: pd.Series, location: str) -> list[str]:
    cells = []
    for row_number, value in column.items():
        if not pd.api.types.is_scalar(value) or pd.isna(value) or not str(value).strip():
            raise InputError(f"{location}, row {row_number}: {column.name} is {value!r:.40}; fill in or delete the row")
        cells.append(str(value).strip())
    return cells


def _read_groups(column: pd.Series) -> list[str]:
    groups = _unify_spellings(list(map(format_label, column)))
    return ["" if group.casefold() in _MISSING_VALUES else group for group in groups]


def _unify_spellings(cells: list[str]) -> list[str]:
    """Replace the values that differ only in case, spacing, Unicode form or a final period by the first of them."""
    first_spellings: dict[str, str] = {}
    spellings = {}
    for cell in dict.fromkeys(cells):
        label = format_label(cell)
        spellings[cell] = first_spellings.setdefault(label.casefold().removesuffix("."), label)
    return list(map(spellings.__getitem__, cells))


def _mask_persons(segments: list[list[str]], names: list[str], row_numbers: pd.Index, location: str) -> list[str]:
    """Derive each row's template by removing its person from its text."""
    templates = []
    for row_number, name, *row_segments in zip(row_numbers, names, *segments, strict=True):
        text = "\n".join(map(format_label, row_segments)).casefold()
        pattern = re.escape(name.casefold())
        template, match_count = re.subn(rf"(?<!\w){pattern}(?!\w)", _PERSON_PLACEHOLDER, text)
        if not match_count:  # in a script without spaces, or with a suffix
            template, match_count = re.subn(pattern, _PERSON_PLACEHOLDER, text)
        require(match_count, f"{location}, row {row_number}: the text lacks the person {name!r}; set template_columns")
        templates.append(template)
    return templates


def _index_combinations(columns: list[list[str]]) -> np.ndarray:
    """Number the distinct rows of `columns` in sorted order, so that the order of the rows does not matter."""
    return pd.DataFrame(dict(enumerate(columns))).groupby(list(range(len(columns)))).ngroup().to_numpy()


def _require_one_sentence_per_cell(sentences: pd.DataFrame, row_numbers: pd.Index, location: str) -> None:
    repeated = sentences[sentences.duplicated(["person", "context"], keep=False)].sort_values(["person", "context"])
    if len(repeated):
        first_row, second_row = row_numbers[repeated.index[:2]]
        raise InputError(
            f"{location}, rows {first_row} and {second_row}: two sentences have the same person and template; "
            "add the columns in which they differ to template_columns"
        )
