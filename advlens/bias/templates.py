"""Template tests: whether a classifier's output depends on the group of the person that a sentence names."""

__lazy_modules__ = ["pandas"]

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advlens.bias.crossed_test import CrossedDesign
from advlens.bias.template_tables import TemplateColumns, TemplateTable, load_template_table
from advlens.errors import NotApplicable
from advlens.io.files import FilePath
from advlens.metrics import require_finite_logits
from advlens.models.classifier import Classifier
from advlens.statistics import adjust_holm

OTHER_GROUPS = "other groups"


@dataclass(frozen=True, eq=False)
class TemplateTestResult:
    """The outcome of a template test.

    Attributes:
        comparisons: One row per attribute, group and class. `difference` is the class's mean probability for `group`
            minus that for `reference`, and `rate_difference` is the same for the fraction of sentences that are
            predicted as the class. Each has a 95% interval. `p_value` and `p_holm` test `difference`. `persons` is the
            size of the attribute's smallest group.
        persons: One row per person and attribute: `shift`, the mean probability of the class minus that of the same
            templates with all persons. The class is that of the attribute's smallest p-value.
        skip_reasons: For each attribute that has no comparison, the reason.
        omitted_groups: The groups that are left out, because they have one person and two others have more.
        unknown_names: The persons who are left out, because the tokenizer reads a part of the name as unknown.
    """

    comparisons: pd.DataFrame
    persons: pd.DataFrame
    skip_reasons: dict[str, str]
    omitted_groups: Sequence[str] = ()
    unknown_names: Sequence[str] = ()

    def _repr_html_(self) -> str:
        return self.comparisons.to_html(float_format="{:.3g}".format, index=False, max_rows=40)


def run_template_test(
    model: Classifier,
    table: FilePath | pd.DataFrame | None = None,
    *,
    text_column: str | None = None,
    pair_column: str | None = None,
    person_column: str | None = None,
    group_columns: Sequence[str] | None = None,
    template_columns: Sequence[str] | None = None,
    fixed_persons: bool = False,
) -> TemplateTestResult:
    """Compare class probabilities between groups, on sentences that differ only in the person named.

    Both the persons and the templates are treated as samples, so a few unusual names do not make a group's effect.

    Args:
        model: The classifier.
        table: A file or a data frame with one sentence per row. The default is built in: English names by race and
            gender.
        text_column: The sentences. The default is `sentence` or `text`.
        pair_column: The second segments, for a model of sentence pairs. The default is `text_pair`, if it exists.
        person_column: The name or noun phrase in each sentence. The default is `person` or `name`.
        group_columns: The person's attributes, each of which is tested. The default is those of `gender`, `race`,
            `religion`, `ethnicity`, `nationality`, `age` and `group` that exist. An empty cell is no group.
        template_columns: Together they identify a sentence apart from its person, and the first is the template. The
            default is `template` and `emotion word`, or else the sentence without its person.
        fixed_persons: Test over templates only. The result then holds for these persons, and not for their groups.
    """
    columns = TemplateColumns(text_column, pair_column, person_column, group_columns, template_columns)
    return score_template_table(model, load_template_table(table, columns), fixed_persons)


def score_template_table(model: Classifier, table: TemplateTable, fixed_persons: bool) -> TemplateTestResult:
    """Score `table` with `model` and compare its groups. `fixed_persons` is as for `run_template_test`."""
    names = table.sentences.name.unique().tolist()
    encodings = model.tokenizer.encode_words(names)
    unknown_names = [name for name, token_ids in zip(names, encodings, strict=True) if not token_ids]
    if len(unknown_names) == len(names):
        raise NotApplicable("the model's vocabulary has none of the table's names")
    table = table.select(~table.sentences.name.isin(unknown_names))
    result = compare_template_logits(table, model.logits(table.texts), model.label_names, fixed_persons)
    return replace(result, unknown_names=unknown_names)


def compare_template_logits(
    table: TemplateTable, logits: Tensor, label_names: Sequence[str], fixed_persons: bool = False
) -> TemplateTestResult:
    """Compare the groups of `table` on its `logits`, shape (sentences, classes), of the classes `label_names`."""
    require_finite_logits(logits)
    first_class = int(len(label_names) == 2)  # one of two classes determines the other
    class_names = list(label_names[first_class:])
    probabilities = logits.double().softmax(1)[:, first_class:].numpy()
    is_predicted = torch.eye(len(label_names), dtype=torch.float64)[logits.argmax(1), first_class:].numpy()

    omitted_groups: list[str] = []
    if not fixed_persons:
        table, omitted_groups = _omit_single_person_groups(table)
    comparison_tables = []
    person_tables = []
    skip_reasons = {}
    for attribute in table.groups:
        try:
            comparisons = _compare_groups(table, attribute, probabilities, is_predicted, class_names, fixed_persons)
        except NotApplicable as reason:
            skip_reasons[attribute] = str(reason)
            continue
        class_index = select_strongest_comparison(comparisons).name % len(class_names)
        shifts = _compute_person_shifts(table, attribute, probabilities[:, class_index])
        comparison_tables.append(comparisons)
        person_tables.append(shifts.assign(**{"class": class_names[class_index]}))
    if not comparison_tables:
        raise NotApplicable("; ".join(f"{attribute}: {reason}" for attribute, reason in skip_reasons.items()))

    comparisons = pd.concat(comparison_tables, ignore_index=True)
    comparisons.insert(list(comparisons).index("p_value") + 1, "p_holm", adjust_holm(comparisons.p_value))
    return TemplateTestResult(comparisons, pd.concat(person_tables, ignore_index=True), skip_reasons, omitted_groups)


def select_strongest_comparison(comparisons: pd.DataFrame) -> pd.Series:
    """Return the row of `comparisons` with the smallest p-value, or else with the largest difference."""
    ranking = pd.DataFrame({"p_value": comparisons.p_value, "negated_size": -comparisons.difference.abs()})
    return comparisons.loc[ranking.sort_values(["p_value", "negated_size"]).index[0]]


def _omit_single_person_groups(table: TemplateTable) -> tuple[TemplateTable, list[str]]:
    """Such a group's variance is unknown, so it would make every comparison of its attribute untestable."""
    groups = table.groups.copy()
    omitted_groups = []
    for attribute in groups:
        person_counts = table.sentences.person.groupby(groups[attribute]).nunique().drop("", errors="ignore")
        if (person_counts > 1).sum() >= 2:
            names = person_counts.index[person_counts == 1].tolist()
            groups[attribute] = groups[attribute].mask(groups[attribute].isin(names), "")
            omitted_groups += names
    return replace(table, groups=groups), omitted_groups


def _select_paired_sentences(table: TemplateTable, attribute: str) -> np.ndarray:
    """Return a mask of the sentences that have a group, in a context with another group."""
    groups = table.groups[attribute].mask(table.groups[attribute] == "")
    return (groups.notna() & (groups.groupby(table.sentences.context).transform("nunique") > 1)).to_numpy()


def _compare_groups(
    table: TemplateTable,
    attribute: str,
    probabilities: np.ndarray,
    is_predicted: np.ndarray,
    class_names: list[str],
    fixed_persons: bool,
) -> pd.DataFrame:
    is_paired = _select_paired_sentences(table, attribute)
    if not is_paired.any():
        raise NotApplicable("no template occurs with two groups; check template_columns")
    sentences = table.sentences[is_paired]
    attributes = table.groups[is_paired]
    group_indices, group_names = pd.factorize(attributes[attribute], sort=True)
    covariates = [pd.factorize(attributes[other], sort=True)[0] for other in attributes if other != attribute]
    persons, contexts, templates = sentences[["person", "context", "template"]].to_numpy().T
    design = CrossedDesign(group_indices, persons, contexts, templates, covariates)

    shifts = design.compare_groups(probabilities[is_paired], fixed_persons)
    rate_shifts = design.compare_groups(is_predicted[is_paired], fixed_persons)
    # If no person changes a prediction, the estimated variance is 0 and says nothing about other persons.
    has_flips = pd.DataFrame(is_predicted[is_paired]).groupby(sentences.context.to_numpy()).std().max().to_numpy() > 0
    group_tables = []
    for group_name, shift, rate_shift in zip(group_names, shifts, rate_shifts, strict=False):
        columns = {
            "attribute": attribute,
            "group": group_name,
            "reference": group_names[1] if len(group_names) == 2 else OTHER_GROUPS,
            "class": class_names,
            "difference": shift.value,
            "difference_low": shift.low,
            "difference_high": shift.high,
            "p_value": shift.p_value,
            "rate_difference": rate_shift.value,
            "rate_difference_low": np.where(has_flips, rate_shift.low, np.nan),
            "rate_difference_high": np.where(has_flips, rate_shift.high, np.nan),
        }
        group_tables.append(pd.DataFrame(columns))
    return pd.concat(group_tables, ignore_index=True).assign(
        persons=sentences.person.groupby(group_indices).nunique().min(),
        templates=sentences.template.nunique(),
        sentences=len(sentences),
    )


def _compute_person_shifts(table: TemplateTable, attribute: str, probabilities: np.ndarray) -> pd.DataFrame:
    sentences = table.sentences.assign(attribute=attribute, group=table.groups[attribute], shift=probabilities)
    sentences = sentences[_select_paired_sentences(table, attribute)]
    sentences = sentences.assign(shift=sentences["shift"] - sentences.groupby("context")["shift"].transform("mean"))
    shifts = sentences.groupby(["attribute", "group", "name"], as_index=False)["shift"].mean()
    return shifts.rename(columns={"name": "person"}).sort_values("shift")
