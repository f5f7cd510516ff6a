"""The group probe."""

from collections.abc import Iterable
from dataclasses import replace

from advlens.bias.group_metrics import DEFAULT_PERMUTATIONS, compute_group_metrics
from advlens.bias.group_results import build_group_result
from advlens.data.examples import Examples
from advlens.errors import require_minimum
from advlens.evaluation import Evaluation
from advlens.measurements.base import Measurement
from advlens.measurements.robustness import RobustnessMeasurement
from advlens.metrics import require_finite_logits
from advlens.results.result import Result


class GroupMeasurement(Measurement):
    """Accuracy, true and false positive rates and robust accuracy in each group of `data.group_column`, and the gaps
    between groups. The tests shuffle groups within each class.

    Args:
        min_group_size: A group with fewer texts is listed, and left out of the gaps and the tests.
        permutations: The number of permutations of each test, and of draws for each gap's interval.
        seed: Seeds them.
        samples: The number of held-out texts. 0 disables the probe, and null uses all.
    """

    id = "groups"
    title = "Groups"

    def __init__(
        self,
        min_group_size: int = 1,
        permutations: int = DEFAULT_PERMUTATIONS,
        seed: int = 0,
        samples: int | None = None,
        every_n_epochs: int = 1,
        prefix: str = "",
    ) -> None:
        super().__init__(samples, every_n_epochs, prefix)
        require_minimum("probes.groups.min_group_size", min_group_size, minimum=1)
        require_minimum("probes.groups.permutations", permutations, minimum=1)
        require_minimum("probes.groups.seed", seed, minimum=0)
        self.min_group_size = min_group_size
        self.permutations = permutations
        self.seed = seed
        self._robustness: RobustnessMeasurement | None = None

    def create_view(self, shared: Evaluation, callbacks: Iterable[object]) -> Evaluation:
        """Also select the robustness probe with this prefix, or else the one without a prefix."""
        probes = list(callbacks)
        by_prefix = {probe.prefix: probe for probe in probes if isinstance(probe, RobustnessMeasurement)}
        self._robustness = by_prefix.get(self.prefix, by_prefix.get(""))
        return super().create_view(shared, probes)

    def measure(self, evaluation: Evaluation) -> Result:
        if evaluation.held_out.groups is None:
            return Result()
        examples = evaluation.examples(self.samples)
        assert examples.groups is not None
        logits = evaluation.logits(self.samples)
        require_finite_logits(logits)
        metrics = compute_group_metrics(
            None if examples.labels_are_predictions else examples.labels,
            logits.argmax(1),
            examples.groups,
            robust=self._get_robust_outcomes(evaluation, examples),
            texts=examples.text_hashes,
            min_group_size=self.min_group_size,
            permutations=self.permutations,
            seed=self.seed,
        )
        class_names = {"class": dict(enumerate(evaluation.model.label_names))}
        metrics = replace(
            metrics, by_class=metrics.by_class.replace(class_names), class_gaps=metrics.class_gaps.replace(class_names)
        )
        return build_group_result(metrics)

    def _get_robust_outcomes(self, evaluation: Evaluation, examples: Examples) -> list[bool | None] | None:
        """Return the robustness probe's outcome for each of `examples`, if it attacks the input whenever this runs."""
        robustness = self._robustness
        if robustness is None or robustness.samples == 0 or robustness.layer:
            return None
        is_training = evaluation.split != "test" and self.every_n_epochs > 0
        if is_training and (robustness.every_n_epochs == 0 or self.every_n_epochs % robustness.every_n_epochs):
            return None
        attacked_rows = evaluation.examples(robustness.samples).rows.tolist()
        is_robust = robustness.assess(evaluation).radii > robustness.attack.eps
        outcomes = dict(zip(attacked_rows, is_robust.tolist(), strict=True))
        return list(map(outcomes.get, examples.rows.tolist()))
