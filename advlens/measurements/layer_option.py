"""The option `layer` of the probes that also work on a hidden layer's output."""

from collections.abc import Iterable
from dataclasses import replace

from advlens.errors import require_minimum
from advlens.evaluation import Evaluation
from advlens.linalg import require_direction_count
from advlens.measurements.base import Measurement
from advlens.models.layer_split import require_split
from advlens.results.result import Result, label_sentence
from advlens.runs.section import Section


class SingleLayerMeasurement(Measurement):
    """A measurement whose `measure` starts with `evaluation.switch_layer(self.layer)`.

    At a hidden layer its section has another id, so `compare` joins it only with sections of the same layer.
    """

    def __init__(self, samples: int | None, every_n_epochs: int, prefix: str, layer: int) -> None:
        super().__init__(samples, every_n_epochs, prefix)
        require_minimum(f"probes.{self.id}.layer", layer, minimum=0)
        self.layer = layer

    def check(self, evaluation: Evaluation) -> None:
        require_split(evaluation.model, f"probes.{self.id}.layer", self.layer)

    def require_direction_counts(self, option: str, counts: Iterable[int], evaluation: Evaluation) -> None:
        """Raise `InputError`, naming this probe's `option`, if the layer has fewer dimensions than one of `counts`."""
        width = evaluation.switch_layer(self.layer).model.table.shape[1]
        for count in counts:
            require_direction_count(f"probes.{self.id}.{option}", count, width)

    def create_heading(self) -> Section:
        heading = super().create_heading()
        if not self.layer:
            return heading
        section_id = f"{self.prefix}layer{self.layer}.{self.id}"
        return replace(heading, title=f"{heading.title} at layer {self.layer}", id=section_id)

    def label_layer(self, result: Result, evaluation: Evaluation) -> Result:
        """Return `result` with the layer in its sentences and settings. `evaluation` is switched to the layer."""
        if not self.layer:
            return result
        model = evaluation.model
        label = f"layer {self.layer}"
        tokens = "the tokens that the head reads" if self.layer == model.layer_count else "all tokens, special ones too"
        note = (
            f"The embeddings here are the output of layer {self.layer} of {model.layer_count}, at {tokens}. "
            "A relative ε is in units of those hidden states."
        )
        warnings = list(result.warnings)
        if model.has_bypass:
            warnings.append(
                f"This model also reads the unchanged text above layer {self.layer}, as a decoder does, so the "
                f"{self.id} probe acts on only one of its two paths."
            )
        findings = []
        for finding in result.findings:
            findings.append(replace(finding, claim=f"{finding.claim} ({label})"))
        paired = {}
        for name, outcome in result.paired.items():
            paired[f"{name} at {label}"] = replace(outcome, settings={**outcome.settings, "layer": self.layer})
        answer = result.answer and replace(result.answer, text=label_sentence(result.answer.text, label))
        return replace(
            result,
            summary=label_sentence(result.summary, label),
            notes=[note, *result.notes],
            warnings=warnings,
            findings=findings,
            paired=paired,
            answer=answer,
        )
