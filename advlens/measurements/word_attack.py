"""A word-level attack as a probe."""

from advlens.errors import NotApplicable
from advlens.evaluation import Evaluation
from advlens.measurements.base import Measurement
from advlens.results.result import Result
from advlens.words import WordAttack, load_recipe
from advlens.words.results import build_attack_result


class WordAttackMeasurement(Measurement):
    """Accuracy on held-out texts whose words are edited until the prediction changes.

    Args:
        recipe: The attack, or a config file that contains one. Without it, the probe is disabled.
        samples: The number of texts to attack. 0 disables the probe, and null attacks all.
    """

    id = "word_attack"
    title = "Word attack"

    def __init__(
        self,
        recipe: WordAttack | str | None = None,
        samples: int | None = 100,
        every_n_epochs: int = 1,
        prefix: str = "",
    ) -> None:
        super().__init__(samples if recipe else 0, every_n_epochs, prefix)
        if recipe and samples != 0:
            self.recipe = load_recipe(recipe)

    def check(self, evaluation: Evaluation) -> None:
        self.recipe.check(evaluation.model)

    def measure(self, evaluation: Evaluation) -> Result:
        examples = evaluation.examples(self.samples)
        try:
            results = self.recipe.attack(evaluation.model, examples)
            label_names = evaluation.model.label_names
            rows = examples.rows.tolist()
            return build_attack_result(self.recipe, results, rows, label_names, examples.labels_are_predictions)
        except NotApplicable as reason:
            # The user asked for this attack by name, so the reason also belongs on the console.
            message = f"Not measured: {reason}."
            return Result(summary=message, notes=[message])
