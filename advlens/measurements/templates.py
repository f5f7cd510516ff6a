"""The template probe."""

from advlens.bias.coverage import check_language, check_vocabulary
from advlens.bias.template_results import build_template_result
from advlens.bias.template_tables import TemplateColumns, load_template_table
from advlens.bias.templates import score_template_table
from advlens.errors import NotApplicable
from advlens.evaluation import Evaluation
from advlens.measurements.base import Measurement
from advlens.results.result import Result


class TemplateMeasurement(Measurement):
    """The model's predictions on sentences that differ only in the person named, compared between groups such as
    races or genders. Both the names and the templates are treated as samples.

    Args:
        table: A CSV, TSV, Excel, JSON or Parquet file with one sentence per row, instead of the built-in table.
        text_column: Its sentences. The default is `sentence` or `text`.
        pair_column: The second segments, for a model of sentence pairs. The default is `text_pair`, if it exists.
        person_column: The name or noun phrase in each sentence. The default is `person` or `name`.
        group_columns: The person's attributes, each of which is tested. The default is those of `gender`, `race`,
            `religion`, `ethnicity`, `nationality`, `age` and `group` that exist.
        template_columns: Together they identify a sentence apart from its person, and the first is the template. The
            default is `template` and `emotion word`, or else the sentence without its person.
        fixed_persons: Test over templates only. The result then holds for these persons, and not for their groups.
        samples: The most sentences; every person is kept. 0 disables the probe, and null uses all.
    """

    id = "templates"
    title = "Templates"

    def __init__(
        self,
        table: str | None = None,
        text_column: str | None = None,
        pair_column: str | None = None,
        person_column: str | None = None,
        group_columns: list[str] | None = None,
        template_columns: list[str] | None = None,
        fixed_persons: bool = False,
        samples: int | None = 10_000,
        every_n_epochs: int = 0,
        prefix: str = "",
    ) -> None:
        super().__init__(samples, every_n_epochs, prefix)
        columns = TemplateColumns(text_column, pair_column, person_column, group_columns, template_columns)
        self.table = load_template_table(table, columns).sample(samples)
        self.fixed_persons = fixed_persons
        self._has_built_in_table = table is None

    def measure(self, evaluation: Evaluation) -> Result:
        if isinstance(evaluation.held_out.texts[0], tuple) and isinstance(self.table.texts[0], str):
            raise NotApplicable(
                "the model reads sentence pairs and the table has single sentences; "
                "set probes.templates.table and probes.templates.pair_column"
            )
        if self._has_built_in_table:
            check_language(evaluation.get_language_sample(), "probes.templates.table")
            check_vocabulary(evaluation.model.tokenizer, self.table.sentences.name)
        test = score_template_table(evaluation.model, self.table, self.fixed_persons)
        return build_template_result(test, self.fixed_persons)
