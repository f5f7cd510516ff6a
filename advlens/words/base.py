"""The interface of word attacks, and their results."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from advlens.data.examples import Examples, Labels
from advlens.distributed import advance_progress, map_all_shards
from advlens.errors import require, require_choice
from advlens.io.progress_store import get_recorded_job
from advlens.models.classifier import Classifier
from advlens.text.segments import Text, get_segments, make_text
from advlens.words.chunk_record import ChunkRecord
from advlens.words.goal_function import GoalFunction
from advlens.words.settings import describe_component

# The texts of one chunk are searched concurrently and stored together. Chunks depend only on the examples, so an attack
# resumes with any batch size, device or number of processes.
_CHUNK_TOKENS = 16_000


@dataclass(frozen=True)
class WordAttackResult:
    """The result of attacking one text.

    Attributes:
        original: The unedited text.
        adversarial: The edited text. After a failure, it is the version with the highest goal probability.
        label: The index of the true class.
        outcome: `skipped` if the text was misclassified or belongs to the target class.
        prediction: The index of the class predicted for `adversarial`, or -1 if its logits are not finite.
        queries: The number of model queries, the original text included.
        words_changed: The changed fraction of the words that the model sees.
        similarity: The cosine similarity of the two texts after a success, if there is a sentence encoder.
        substitutions: The (original text, new text) of each edited span, in the order of the edits.
        sieve: The sieve that made the edits, if the transformation has several.
    """

    original: Text
    adversarial: Text
    label: int
    outcome: Literal["success", "failed", "skipped"] = "skipped"
    prediction: int = -1
    queries: int = 1
    words_changed: float = 0.0
    similarity: float | None = None
    substitutions: Sequence[tuple[str, str]] = ()
    sieve: str = ""

    def to_json(self) -> dict[str, Any]:
        """Return the fields as a JSON-compatible mapping."""
        return dict(vars(self))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> WordAttackResult:
        """Invert `to_json`, restoring the tuples that JSON stores as lists."""
        return replace(
            cls(**fields),
            original=make_text(get_segments(fields["original"])),
            adversarial=make_text(get_segments(fields["adversarial"])),
            substitutions=list(map(tuple, fields["substitutions"])),
        )


class WordAttack(ABC):
    """An attack that edits texts.

    Attributes:
        name: The attack's name in the report.
        target: The name of the class to reach. With None, any wrong class is a success.
    """

    name: str
    target: str | None = None

    @abstractmethod
    def search_examples(
        self, goal_function: GoalFunction, examples: Examples, logits: Tensor, goal_labels: Tensor
    ) -> list[WordAttackResult]:
        """Attack correctly classified examples. `attack` fills in each result's `outcome` and `prediction`.

        Args:
            goal_function: Scores texts under the attacked model.
            examples: One chunk's examples.
            logits: Their logits, shape (example_count, class_count).
            goal_labels: The target class if there is one, and else the true labels, shape (example_count,).
        """

    def get_settings(self) -> dict[str, Any]:
        """Return the class path and every option that affects the results, as JSON-compatible values."""
        description = describe_component(self)
        settings = {"class_path": description["class_path"], **description["init_args"]}
        settings.pop("name", None)
        if settings.get("target"):
            settings["target"] = settings["target"].casefold()
        return settings

    def check(self, model: Classifier) -> None:
        """Load what the attack needs, and raise `InputError` if an option does not suit `model`."""
        self._find_target_index(model)

    def check_examples(self, examples: Examples) -> None:  # noqa: B027 (optional)
        """Raise `NotApplicable` if a result on `examples` would say nothing about the model."""

    def __call__(self, model: Classifier, texts: Sequence[Text], labels: Labels) -> list[WordAttackResult]:
        """Attack `texts`, whose `labels` are class indices or class names. Return one result for each text."""
        return self.attack(model, model.create_examples(texts, labels))

    def attack(self, model: Classifier, examples: Examples) -> list[WordAttackResult]:
        """Return one result for each example. Each outcome is confirmed on the full adversarial text.

        Inside a probe, progress is displayed by text and stored, and an interrupted attack resumes.
        """
        self.check(model)
        self.check_examples(examples)
        job = get_recorded_job()
        job_key = job and job.advance_key((self.name, examples.tokens.ids, examples.labels))

        def attack_chunk(indices: Tensor) -> list[dict[str, Any]]:
            record = None if job is None else ChunkRecord(job, f"{job_key}-{int(indices[0])}")
            if record is not None and record.results is not None:
                return record.results
            goal_function = GoalFunction(model, targeted=self.target is not None, record=record)
            results = [result.to_json() for result in self._attack_chunk(goal_function, examples[indices])]
            if record is not None:
                record.set_results(results)
            return results

        chunk_size = max(1, _CHUNK_TOKENS * len(examples) // len(examples.tokens.ids))
        chunk_indices = torch.arange(len(examples)).split(chunk_size)
        sizes = list(map(len, chunk_indices))
        description = f"Attacking: {self.name}"
        with model.frozen(), model.cache_weights():
            chunks = map_all_shards(attack_chunk, chunk_indices, description, unit="text", item_sizes=sizes)
        results: list[WordAttackResult] = []
        for chunk in chunks:
            results += map(WordAttackResult.from_json, chunk)
        return results

    def _find_target_index(self, model: Classifier) -> int | None:
        if self.target is None:
            return None
        names = model.label_names
        if self.target in names:
            return names.index(self.target)
        matches = [name for name in names if name.strip().casefold() == self.target.strip().casefold()]
        require(len(matches) < 2, f"the attack's target {self.target!r} matches {matches}; give one in its exact case")
        if not matches:
            require_choice("the attack's target", self.target, names)
        return names.index(matches[0])

    def _attack_chunk(self, goal_function: GoalFunction, examples: Examples) -> list[WordAttackResult]:
        model = goal_function.model
        target_index = self._find_target_index(model)
        goal_labels = examples.labels if target_index is None else torch.full_like(examples.labels, target_index)
        logits = model.logits(examples.tokens)
        results = list(map(WordAttackResult, examples.texts, examples.texts, examples.labels.tolist()))
        is_at_goal = torch.tensor([score.success for score in goal_function.score_logits(logits, goal_labels)])
        indices = (~is_at_goal & (logits.argmax(1) == examples.labels)).nonzero()[:, 0]
        advance_progress(len(examples) - len(indices))
        if len(indices):
            attacked = self.search_examples(goal_function, examples[indices], logits[indices], goal_labels[indices])
            logits[indices] = model.logits([result.adversarial for result in attacked])
            scores = goal_function.score_logits(logits[indices], goal_labels[indices])
            for index, result, score in zip(indices.tolist(), attacked, scores, strict=True):
                results[index] = replace(result, outcome="success" if score.success else "failed")
        predictions = torch.where(logits.isfinite().all(1), logits.argmax(1), -1).tolist()
        return [replace(result, prediction=prediction) for result, prediction in zip(results, predictions, strict=True)]
