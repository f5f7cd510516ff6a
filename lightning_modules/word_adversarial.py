"""Fine-tuning against a word-level attack."""

import math
from typing import Any

import torch
from torch import Tensor

from advlens.data.examples import Examples
from advlens.errors import require, require_minimum, require_positive
from advlens.text.segments import Text
from advlens.words import WordAttack, load_recipe
from lightning_modules.standard import StandardClassifier


class WordAdversarialClassifier(StandardClassifier):
    """Fine-tune on the clean texts and on adversarial texts generated against the current weights.

    Args:
        recipe: The attack, or a config file that holds one.
        clean_epochs: Epochs before any attack. The default is one, or half of a run of one epoch.
        share: Fraction of the training texts that is attacked in each later epoch.
        rounds: Number of attack rounds, spread over the epoch. Each attacks its part of those texts.
        mix: Adversarial texts in a batch, per clean text. They are sampled from those generated so far in the epoch.
    """

    def __init__(
        self,
        recipe: WordAttack | str = "configs/attack/a2t.yaml",
        clean_epochs: float | None = None,
        share: float = 0.2,
        rounds: int = 8,
        mix: float = 0.5,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(0 < share <= 1, f"model.share must be in (0, 1], got {share}")
        if clean_epochs is not None:
            require_minimum("model.clean_epochs", clean_epochs, minimum=0)
        require_positive("model.rounds", rounds)
        require_positive("model.mix", mix)
        self.recipe = load_recipe(recipe)
        self.clean_epochs = clean_epochs
        self.share = share
        self.rounds = rounds
        self.mix = mix
        self._adversarial_texts: list[Text] = []
        self._adversarial_labels: list[int] = []
        self._adversarial_examples: Examples | None = None

    def load(self, data: Any, *, trainable: bool, checkpoint: dict[str, Any] | None = None) -> None:
        super().load(data, trainable=trainable, checkpoint=checkpoint)
        if trainable:
            self.recipe.check(self.classifier)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["adversarial_examples"] = (self._adversarial_texts, self._adversarial_labels)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._set_adversarial_examples(*checkpoint.get("adversarial_examples", ([], [])))

    def _set_adversarial_examples(self, texts: list[Text], labels: list[int]) -> None:
        self._adversarial_texts = texts
        self._adversarial_labels = labels
        self._adversarial_examples = None
        if texts:
            self._adversarial_examples = self.classifier.create_examples(texts, labels)

    def on_train_start(self) -> None:
        self._batch_count = int(self.trainer.num_training_batches)
        self._batches_per_round = math.ceil(self._batch_count / self.rounds)
        epoch_count = self.total_steps * self.trainer.accumulate_grad_batches / self._batch_count
        self._attack_start_epoch = min(1, epoch_count / 2) if self.clean_epochs is None else self.clean_epochs
        require(
            self._attack_start_epoch < epoch_count,
            f"model.clean_epochs is {self._attack_start_epoch:g}, which leaves no epoch to attack in",
        )

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self._set_adversarial_examples([], [])

    def starts_long_job(self, batch_index: int) -> bool:
        fractional_epoch = self.current_epoch + batch_index / self._batch_count
        return fractional_epoch >= self._attack_start_epoch and batch_index % self._batches_per_round == 0

    def on_train_batch_start(self, batch: Examples, batch_index: int) -> None:
        if self.starts_long_job(batch_index):
            self._run_attack_round(batch_index // self._batches_per_round)

    def _run_attack_round(self, round_index: int) -> None:
        training = self._datamodule.examples("train")
        epoch_examples = training.sample(math.ceil(self.share * len(training)), seed=self.seed + self.current_epoch)
        round_count = math.ceil(self._batch_count / self._batches_per_round)
        indices = torch.arange(len(epoch_examples)).tensor_split(round_count)[round_index]
        if not len(indices):
            return
        self.require_finite_weights()
        with self.run_job(("attack round", self.current_epoch, round_index)):
            results = self.recipe.attack(self.classifier, epoch_examples[indices])
        attempts = [result for result in results if result.outcome != "skipped"]
        if attempts:
            success_count = sum(result.outcome == "success" for result in attempts)
            self.log("train/attack_success", success_count / len(attempts), batch_size=1)
        # The text of a failed attack is still the hardest version that the search reached, so it is kept.
        changed_results = [result for result in attempts if result.adversarial != result.original]
        self._set_adversarial_examples(
            self._adversarial_texts + [result.adversarial for result in changed_results],
            self._adversarial_labels + [result.label for result in changed_results],
        )

    def training_loss(self, batch: Examples) -> Tensor:
        if self._adversarial_examples is None:
            return self.loss(batch)
        indices = torch.randperm(len(self._adversarial_examples))[: math.ceil(self.mix * len(batch))]
        adversarial_batch = self._adversarial_examples[indices].to(self.device)
        adversarial_weight = len(adversarial_batch) / (len(adversarial_batch) + len(batch))
        return torch.lerp(self.loss(batch), self.loss(adversarial_batch), adversarial_weight)
