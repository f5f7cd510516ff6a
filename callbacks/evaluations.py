"""The evaluation that a trainer's probes share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import torch
from lightning.pytorch import Trainer

from advlens.errors import NotApplicable, require
from advlens.evaluation import Evaluation

_evaluations: WeakKeyDictionary[Trainer, Evaluation] = WeakKeyDictionary()


class _TrainingOnlyEvaluation(Evaluation):
    """Has no held-out texts. Probes of the weights and of the training texts can still run."""

    def examples(self, size: int | None = None) -> NoReturn:
        raise NotApplicable(f"the data has no {self.split} split")

    logits = split_folds = examples


def create_evaluation(module: Any, data: Any, split: str) -> Evaluation:
    """Return a new evaluation of `module` on `split` of `data`.

    Args:
        module: A `StandardClassifier` or a `ModuleAdapter`.
        data: A `TextDataModule`, or the same adapter.
        split: `val`, `test` or `predict`.
    """
    evaluation_class = Evaluation
    held_out = data.examples(split)
    if held_out is None:
        training = data.examples("train")
        if training is None:
            raise NotApplicable(f"the data has no {split} split")
        evaluation_class = _TrainingOnlyEvaluation
        held_out = training[torch.arange(0)]
    return evaluation_class(
        module.classifier,
        held_out,
        training=lambda: data.examples("train"),
        split=split,
        progress_store=module.progress_store,
    )


def get_shared_evaluation(trainer: Any, module: Any, data: Any, split: str) -> Evaluation:
    """Return the same evaluation for as long as the weights and the split stay the same."""
    weights_id = module.compute_weights_id()
    held_out = data.examples(split)
    evaluation = _evaluations.get(trainer)
    if evaluation is None or held_out is None or not len(evaluation.held_out) or evaluation.weights_id != weights_id:
        evaluation = create_evaluation(module, data, split)
        evaluation.weights_id = weights_id
    elif evaluation.held_out is held_out:
        return evaluation
    else:
        evaluation = evaluation.switch_split(held_out, split)
    evaluation.held_out_logits = module.get_logits(split)
    _evaluations[trainer] = evaluation
    return evaluation


def discard_shared_evaluation(trainer: Trainer) -> None:
    """Drop the cached results. After a failure on one rank, the ranks' caches may differ."""
    _evaluations.pop(trainer, None)


@contextmanager
def assert_weights_unchanged(module: Any) -> Iterator[None]:
    """Raise `InputError` if the block changes the weights of `module`."""
    fingerprint = module.classifier.compute_fingerprint()
    yield
    require(
        module.classifier.compute_fingerprint() == fingerprint,
        "the probe changed the model's weights; work on a copy of them",
    )
