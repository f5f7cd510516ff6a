"""A run's per-text boolean outcomes, on which runs are compared."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from advlens.results.result import Paired, append_prefix_label
from advlens.runs.migration import parse_changed_text_count
from advlens.runs.reader import Run
from advlens.runs.section import Section
from advlens.statistics import Estimate, estimate_binomial_rate

_TRUE_VALUES = [True, 1, "True", "1"]
_FALSE_VALUES = [False, 0, "False", "0"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcome:
    """The values of one `Paired` outcome in one run.

    Args:
        name: Completes "The ... is 80%".
        values: Booleans indexed by held-out row, for every evaluated text. False where the outcome does not apply.
        applicable: Whether the outcome applies to each of those texts. None if the run stores only their count.
        sample_count: The number of texts to which it applies.
        sample_unit: What those texts are, in the plural.
        settings: The options that define the outcome.
        is_migrated: Whether it comes from format 1, whose settings may be incomplete.
    """

    name: str
    values: pd.Series
    applicable: pd.Series | None
    sample_count: int
    sample_unit: str
    settings: Mapping[str, Any]
    is_migrated: bool

    def estimate_rate(self) -> Estimate:
        """Estimate the fraction of true values among the texts to which the outcome applies."""
        return estimate_binomial_rate(int(self.values.sum()), self.sample_count)


def read_outcomes(run: Run) -> dict[str, Outcome]:
    """Read the outcomes of the last evaluation of `run`, by id. One that applies to no text is omitted."""
    outcomes = {}
    for section in run.sections.values():
        for name, paired in section.paired.items():
            outcome_id = paired.id
            outcome = _read_outcome(run, name, paired)
            if outcome.is_migrated and paired.table.endswith("swap_outcomes") and paired.id.endswith("/consistent"):
                outcome_id = paired.id.removesuffix("consistent") + "flipped"
                outcome = _convert_to_flips(outcome, section, paired)
            elif paired.id == name and _has_explicit_id(run, paired.id):
                outcome_id = f"{section.id}/{name}"  # a user's "accuracy" is not the built-in one
            if outcome.sample_count:
                outcomes[outcome_id] = outcome
    return outcomes


def _has_explicit_id(run: Run, outcome_id: str) -> bool:
    for section in run.sections.values():
        for name, paired in section.paired.items():
            if paired.id == outcome_id != name:
                return True
    return False


def _read_outcome(run: Run, name: str, paired: Paired) -> Outcome:
    table = run.table(paired.table).set_index("row")
    # Booleans with missing values have the dtype `object`, and so are read back as strings.
    applicable = table[paired.column].isin(_TRUE_VALUES + _FALSE_VALUES)
    if paired.applicable is not None:
        applicable &= table[paired.applicable].isin(_TRUE_VALUES)
    return Outcome(
        name=name,
        values=table[paired.column].isin(_TRUE_VALUES) & applicable,
        applicable=applicable,
        sample_count=int(applicable.sum()),
        sample_unit=paired.sample_unit,
        settings=paired.settings,
        is_migrated=run.results_format == 1,
    )


def _convert_to_flips(consistency: Outcome, section: Section, paired: Paired) -> Outcome:
    """Count flips among changed texts. Format 1 counted a text that no swap changed as consistent."""
    prefix = paired.table.removesuffix("swap_outcomes")
    concept = paired.column.removesuffix("_consistent")
    changed_count = None
    for finding in section.findings:
        if finding.id == f"{prefix}swaps/{concept}/movement":
            changed_count = parse_changed_text_count(str(finding.evidence))
    return replace(
        consistency,
        name=append_prefix_label(f"{concept} swap flip rate", prefix),
        values=~consistency.values,
        applicable=None,
        sample_count=changed_count or 0,
        sample_unit="changed texts",
    )
