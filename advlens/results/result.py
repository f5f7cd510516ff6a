"""What a measurement returns: scalars, tables, figures and findings."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, get_args

from advlens.errors import require_choice
from advlens.results.findings import Finding

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from matplotlib.figure import Figure

    from advlens.linalg import Subspace

Question = Literal["robustness", "reliance", "bias"]

_NUMERIC_DTYPE_KINDS = "biufcmM"  # NumPy's codes for booleans, numbers, durations and dates


@dataclass(frozen=True)
class Chart:
    """A figure described by columns of a table. Unlike a rendered figure, it can be overlaid across runs.

    If the table has the columns `<y>_low` and `<y>_high`, they are drawn as an interval.

    Args:
        table: Name of a table in the same result.
        x: Column of the independent variable. Numbers give curves; strings give one row of points each.
        y: Column of values.
        series: Column that distinguishes curves.
        panel: Column that splits the figure into panels.
        null: Name whose `<null>_low` and `<null>_high` columns give the range under the null hypothesis.
        x_label: Axis label. The default is the column name.
        y_label: Axis label. The default is the column name.
        log_x: Use a logarithmic scale for `x`.
        log_y: Use a logarithmic scale for `y`.
        share_y: Panels share their vertical axis.
        percent: `y` is a fraction, and its axis shows percentages.
        caption: One sentence on how to read the figure.
    """

    table: str
    x: str
    y: str
    series: str | None = None
    panel: str | None = None
    null: str | None = None
    x_label: str | None = None
    y_label: str | None = None
    log_x: bool = False
    log_y: bool = False
    share_y: bool = True
    percent: bool = False
    caption: str = ""


@dataclass(frozen=True)
class Answer:
    """A probe's part of the report's first screen.

    Args:
        question: `robustness` (how robust is the model), `reliance` (what does it rely on) or `bias` (is it biased).
        text: One short sentence with the main number.
        figure: The name of a `Chart` in the same result. It must be legible in a third of the page's width.
    """

    question: Question
    text: str
    figure: str | None = None

    def __post_init__(self) -> None:
        require_choice("question", self.question, get_args(Question))


@dataclass(frozen=True)
class Paired:
    """A boolean outcome for each held-out text, on which `compare` tests the difference between runs.

    Args:
        table: Name of a table in the same result. Its `row` column holds `examples.rows`.
        column: The boolean column with the outcome.
        id: The key on which `compare` joins the outcomes of several runs. The default is the name in `Result.paired`.
        settings: The options that define the outcome, such as an attack's, as JSON-compatible values. `compare` names
            those that differ between runs, and then runs no test.
        applicable: A boolean column. Only the rows in which it is true are counted. The default is all rows.
        sample_unit: What the counted rows are, in the plural, such as "changed texts".
    """

    table: str
    column: str
    _: KW_ONLY
    id: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    applicable: str | None = None
    sample_unit: str = "texts"


def append_prefix_label(text: str, prefix: str) -> str:
    """Return `text`, followed by a probe's `prefix` in parentheses if it is not empty."""
    if not prefix:
        return text
    return f"{text} ({prefix.strip('_-')})"


def label_sentence(sentence: str, label: str) -> str:
    """Return `sentence` with `label` in parentheses before its full stop. An empty sentence stays empty."""
    if not sentence:
        return sentence
    return append_prefix_label(sentence.removesuffix("."), label) + "."


def get_text_columns(table: pd.DataFrame) -> list[str]:
    """Return the names of the columns of `table` whose dtype is not boolean, numeric or temporal."""
    return [str(name) for name, dtype in table.dtypes.items() if dtype.kind not in _NUMERIC_DTYPE_KINDS]


@dataclass(frozen=True)
class Result:
    """The output of one probe. Names of tables and figures become file names.

    Args:
        scalars: Numbers. They are logged as `val/<name>` or `test/<name>`.
        tables: Data frames.
        figures: Matplotlib figures or `Chart`s.
        findings: Claims with verdicts.
        summary: One sentence for the console and the start of the probe's section.
        warnings: Faults of the model that the report shows first.
        paired: Per-text outcomes, under names that complete "The ... is 80%".
        notes: Sentences that the report prints beside the figures.
        shown: Names of the tables that the report shows expanded. One that starts with the columns `original` and
            `adversarial` or `swapped` has its edits highlighted.
        private: Names of the tables and figures that show dataset text. Only `upload_text` sends them to W&B.
        subspace: Stored as `subspace.safetensors` and logged as an artifact.
        label_columns: For each table name, its non-numeric columns that hold labels and never dataset text. A table
            with any other non-numeric column is private.
        labels: What figures and the report print for the name of a scalar or a column, or for a value in a table,
            such as `{"tpr_gap": "gap in true positive rate"}`. The default replaces underscores with spaces.
        answer: The probe's answer to one of the three questions that open the report.
        arrays: Numeric arrays for `compare`, stored as `results/<name>.npy` in the final evaluation and never logged.
    """

    scalars: Mapping[str, float] = field(default_factory=dict)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    figures: Mapping[str, Figure | Chart] = field(default_factory=dict)
    findings: Sequence[Finding] = ()
    summary: str = ""
    warnings: Sequence[str] = ()
    paired: Mapping[str, Paired] = field(default_factory=dict)
    notes: Sequence[str] = ()
    shown: Sequence[str] = ()
    private: Sequence[str] = ()
    subspace: Subspace | None = None
    label_columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    answer: Answer | None = None
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)

    def add_prefix(self, prefix: str) -> Result:
        """Return a copy with `prefix` before every name and id, and as a label after every sentence."""
        figures: dict[str, Figure | Chart] = {}
        for name, figure in self.figures.items():
            if isinstance(figure, Chart):
                figures[prefix + name] = replace(figure, table=prefix + figure.table)
            else:
                figures[prefix + name] = figure

        paired = {}
        for name, outcome in self.paired.items():
            outcome_id = prefix + (outcome.id or name)
            paired[append_prefix_label(name, prefix)] = replace(outcome, table=prefix + outcome.table, id=outcome_id)

        findings = []
        for finding in self.findings:
            findings.append(replace(finding, claim=append_prefix_label(finding.claim, prefix), id=prefix + finding.id))

        labels = dict(self.labels)
        for name in self.scalars.keys() & self.labels.keys():
            labels[prefix + name] = self.labels[name]

        answer = self.answer
        if answer is not None:
            figure_name = answer.figure and prefix + answer.figure
            answer = replace(answer, text=label_sentence(answer.text, prefix), figure=figure_name)
        return replace(
            self,
            scalars=_prefix_keys(self.scalars, prefix),
            tables=_prefix_keys(self.tables, prefix),
            figures=figures,
            findings=findings,
            summary=label_sentence(self.summary, prefix),
            paired=paired,
            shown=[prefix + name for name in self.shown],
            private=[prefix + name for name in self.private],
            label_columns=_prefix_keys(self.label_columns, prefix),
            labels=labels,
            answer=answer,
            arrays=_prefix_keys(self.arrays, prefix),
        )

    def remove_dataset_text(self, texts: Collection[str]) -> Result:
        """Return a copy without the tables and figures that may show dataset text.

        A table remains if it is not `private` and each of its columns is numeric or listed in `label_columns`.

        Args:
            texts: The dataset's texts. A table with one of them as a label or a header is removed in any case.
        """
        tables = {}
        for name, table in self.tables.items():
            if name not in self.private and _is_free_of_text(table, self.label_columns.get(name, ()), texts):
                tables[name] = table

        figures = {}
        for name, figure in self.figures.items():
            lacks_table = isinstance(figure, Chart) and figure.table not in tables
            if name not in self.private and not lacks_table:
                figures[name] = figure
        return replace(self, tables=tables, figures=figures)


def _prefix_keys[Value](mapping: Mapping[str, Value], prefix: str) -> dict[str, Value]:
    return {prefix + name: value for name, value in mapping.items()}


def _is_free_of_text(table: pd.DataFrame, label_columns: Sequence[str], texts: Collection[str]) -> bool:
    table = table.rename(columns=str)
    labels = set(table.columns)
    for column in get_text_columns(table):
        if column not in label_columns:
            return False
        labels.update(map(str, table[column]))
    return not any(label in texts for label in labels)
