"""Standard fine-tuning, and the loading, scoring and checkpointing that every training method shares."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Self

import torch
import torch.nn.functional as F
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor

from advlens.backends.precision import ComputeDtype
from advlens.data.examples import Examples
from advlens.distributed import configure_execution, synchronize_errors
from advlens.errors import InputError, require, require_choice, require_minimum, require_positive
from advlens.io.progress_store import ProgressStore, record_progress
from advlens.io.serialization import is_plain
from advlens.metrics import compute_metrics
from advlens.models.architectures.base import Architecture
from advlens.models.classifier import Classifier
from advlens.models.input_embeddings import get_embedding_module, set_embedding_matrix
from advlens.models.weights import find_non_finite_weight
from lightning_modules.hyperparameters import instantiate_module
from lightning_modules.optimization import clip_gradients, configure_adamw, select_training_precision
from lightning_modules.training_state import TrainingState

PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")  # of `Trainer.precision`; the weights stay float32


class DivergenceError(InputError):
    """The model's weights or logits are not finite. Every rank raises it at the same point."""


class StandardClassifier(LightningModule):
    """Fine-tune any Hugging Face sequence classifier with AdamW.

    Args:
        name: A Hub id, a `save_pretrained` directory or a run directory.
        learning_rate: The peak rate. It falls linearly to zero after the warm-up.
        weight_decay: Applied to matrices, not to biases and norms.
        warmup: Fraction of the steps over which the rate rises.
        tuned: Use the packed encoder where the architecture has one.
        batch_tokens: Tokens per model call in scoring, attacks and probes. Lower it if memory runs out.
        compute_dtype: The dtype of matrix products in attacks and probes. `auto` is 16-bit where the hardware has it.
        architecture: Maps a model family without a built-in mapping onto the packed encoder.
    """

    SCORES = ("accuracy", "f1", "auc", "loss")  # logged for `val/` and `test/` with or without probes
    classifier: Classifier

    def __init__(
        self,
        name: str = "google/bert_uncased_L-2_H-128_A-2",
        learning_rate: float = 2e-5,
        weight_decay: float = 0.01,
        warmup: float = 0.06,
        tuned: bool = True,
        batch_tokens: int | None = None,
        compute_dtype: ComputeDtype = "auto",
        architecture: Architecture | None = None,
    ) -> None:
        super().__init__()
        require_positive("model.learning_rate", learning_rate)
        require_minimum("model.weight_decay", weight_decay, minimum=0)
        require(0 <= warmup < 1, f"model.warmup is a fraction of the steps and must be in [0, 1), got {warmup}")
        if batch_tokens is not None:
            require_positive("model.batch_tokens", batch_tokens)
        self.save_hyperparameters(logger=False)
        self.name = name
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.warmup = warmup
        self.tuned = tuned
        self.batch_tokens = batch_tokens
        self.compute_dtype = compute_dtype
        self.architecture = architecture
        self.trains_in_compute_dtype = False  # the command line sets this unless trainer.precision is given
        self.progress_store: ProgressStore | None = None  # the command line sets one in the run directory
        self.seed = torch.initial_seed() % 2**32
        self._datamodule: Any = None
        self.logits = torch.empty(0)  # of the split that was scored last, shape (texts, classes)
        self._logits_id: object = None

    # Loading

    def load(self, data: Any, *, trainable: bool, checkpoint: dict[str, Any] | None = None) -> None:
        """Load the model and bind the data to it.

        Args:
            data: A `TextDataModule` that is set up.
            trainable: Whether the model is to be trained. Only then may it lack a classification head.
            checkpoint: Supplies the label names and the default token limit. Its weights are not loaded.
        """
        if checkpoint is not None:
            self._load_checkpoint_classifier(checkpoint, data.max_length)
        if not hasattr(self, "classifier"):
            self._load_classifier(data.max_length, len(data.classes.names) if trainable else None)
        if self._datamodule is data:
            return
        embedding_matrix = data.get_embedding_matrix(self.classifier)
        if embedding_matrix is not None:
            set_embedding_matrix(self.classifier.hf, embedding_matrix)
            get_embedding_module(self.classifier.hf).weight.requires_grad_(False)
        label_names = data.get_label_names(self.classifier)
        if label_names != self.classifier.label_names:
            self.classifier.rename_labels(label_names)
        data.bind(self.classifier)
        self._datamodule = data

    def _load_classifier(self, max_length: int | None, class_count: int | None) -> None:
        self.classifier = Classifier.load(
            self.name,
            max_length,
            classes=class_count,
            device="cpu",
            tuned=self.tuned,
            compute_dtype=self.compute_dtype,
            architecture=self.architecture,
        )
        self.classifier.batch_tokens = self.batch_tokens
        self.classifier.train()

    def _load_checkpoint_classifier(self, checkpoint: dict[str, Any], max_length: int | None) -> None:
        stored_max_length, label_names = checkpoint["classifier"]
        if not hasattr(self, "classifier"):
            self._load_classifier(max_length or stored_max_length, len(label_names))
        self.classifier.rename_labels(label_names)
        self.classifier.trained = True

    def setup(self, stage: str) -> None:
        require_choice("trainer.precision", self.trainer.precision, PRECISIONS)
        self.load(self.trainer.datamodule, trainable=stage == "fit")  # type: ignore[attr-defined]

    # Checkpoints

    def configure_callbacks(self) -> list[Callback]:
        return [TrainingState()]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.require_finite_weights()
        checkpoint["classifier"] = [self.classifier.tokenizer.max_length, self.classifier.label_names]
        # `torch.load(weights_only=True)` refuses objects. The command line stores their class paths instead.
        checkpoint["hyper_parameters"] = {name: value for name, value in self.hparams.items() if is_plain(value)}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._load_checkpoint_classifier(checkpoint, max_length=None)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path | IO[bytes],
        map_location: torch.device | str = "cpu",
        *,
        strict: bool = True,
        weights_only: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Return the module that a checkpoint holds, as the subclass that trained it.

        Args:
            checkpoint_path: A file under a run's `checkpoints/`.
            map_location: The device of the returned module.
            strict: Require that the checkpoint's weights and the model's have the same names.
            weights_only: As in `torch.load`.
            **kwargs: Replace the stored constructor arguments, such as `name` for a base model that has moved.
        """
        checkpoint = torch.load(checkpoint_path, map_location="cpu", weights_only=weights_only)
        module = instantiate_module(cls, checkpoint["hyper_parameters"] | kwargs)
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"], strict=strict)
        return module.to(map_location)

    # Training

    def inputs(self, batch: Examples) -> Tensor:
        """Return the input embeddings of `batch`, shape (tokens, embedding_dim)."""
        if batch.embeddings is not None:
            return batch.embeddings
        return self.classifier.embed(batch.tokens)

    def forward(self, batch: Examples) -> Tensor:
        """Return the logits of `batch`, shape (texts, classes)."""
        return self.classifier(self.inputs(batch), batch.tokens)

    def loss(self, batch: Examples) -> Tensor:
        """Return the mean cross-entropy of `batch`."""
        return F.cross_entropy(self(batch), batch.labels)

    def training_loss(self, batch: Examples) -> Tensor:
        """Return the scalar that a training step minimises. Override this to train in another way."""
        return self.loss(batch)

    def starts_long_job(self, batch_index: int) -> bool:
        """Return whether `run_job` is called before this batch of the epoch, so that a checkpoint should precede it."""
        return False

    def on_train_epoch_start(self) -> None:
        torch.manual_seed(hash((self.seed, self.current_epoch, self.global_rank)))
        self.classifier.trained = True

    def training_step(self, batch: Examples, _: int) -> Tensor:
        with select_training_precision(self.classifier, self.trains_in_compute_dtype):
            loss = self.training_loss(batch)
        self.log("train/loss", loss, batch_size=len(batch))  # `prog_bar=True` would read it from the device each step
        return loss

    def on_train_end(self) -> None:
        self.require_finite_weights()

    def configure_optimizers(self) -> Any:
        self.total_steps = self.trainer.estimated_stepping_batches
        return configure_adamw(self, self.learning_rate, self.weight_decay, self.warmup)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        clip_gradients(self, gradient_clip_val, gradient_clip_algorithm)

    def require_finite_weights(self) -> None:
        """Raise `DivergenceError` if a weight is NaN or infinite. This waits for the device, so no step calls it."""
        if find_non_finite_weight(self) is not None:
            raise self._create_divergence_error("weights")

    def _create_divergence_error(self, quantity: str) -> DivergenceError:
        if not self.global_step:
            return DivergenceError(f"the {quantity} of model.name {self.name} are not finite")
        return DivergenceError(
            f"training diverged: the {quantity} are not finite after {self.global_step} steps. "
            f"Lower model.learning_rate, which is {self.learning_rate:g}, or set trainer.gradient_clip_val"
        )

    # Scoring

    def compute_weights_id(self) -> tuple[int, list[float]]:
        """Return values that change whenever the weights do. This waits for the device."""
        return self.global_step, self.classifier.compute_fingerprint()

    @contextmanager
    def run_job(self, name: object, *, resumable: bool = True) -> Iterator[None]:
        """Run the block as a job of all ranks, which leaves the random generators unchanged.

        Its batches are divided among the ranks, with a progress display. An error on one rank is raised on all.

        Args:
            name: Plain values that distinguish the job from others on the same weights.
            resumable: Save finished batches in `progress_store`, and skip those that it holds.
        """
        show_progress = self.trainer.is_global_zero and self.trainer.progress_bar_callback is not None
        store = self.progress_store if resumable else None
        with (
            isolate_rng(),
            configure_execution(sharded=True, progress=show_progress),
            record_progress(store, (name, self.compute_weights_id())),
            synchronize_errors(),
        ):
            yield

    def get_logits(self, split: str) -> Tensor | None:
        """Return the logits of all of `split`, shape (texts, classes), if the current weights have scored it."""
        if self._logits_id != (split, self.compute_weights_id()):
            return None
        return self.logits

    def _score_split(self, split: str) -> None:
        """Score the whole split as one job. Unlike Lightning's loop over the batches, a job can stop and resume."""
        self.require_finite_weights()
        with self.run_job(("logits", split)):
            self.logits = self.classifier.logits(self._datamodule.examples(split).tokens)
        self._logits_id = (split, self.compute_weights_id())
        if not self.logits.isfinite().all():
            raise self._create_divergence_error("logits")

    def on_validation_epoch_start(self) -> None:
        if not self.trainer.sanity_checking:
            self._score_split("val")

    def on_test_epoch_start(self) -> None:
        self._score_split("test")

    def on_predict_epoch_start(self) -> None:
        self._score_split("predict")

    def validation_step(self, batch: Examples, _: int) -> Tensor:
        """Return the logits of `batch` on the CPU, shape (texts, classes)."""
        if self.trainer.sanity_checking:
            return self.classifier.score_batch(batch.tokens).cpu()
        return self.logits[batch.rows.cpu()]

    test_step = predict_step = validation_step

    def on_validation_epoch_end(self) -> None:
        if not self.trainer.sanity_checking:
            self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _log_scores(self, split: str) -> None:
        examples = self._datamodule.examples(split)
        if examples.labels_are_predictions:
            return
        labels = examples.labels
        metrics = compute_metrics(self.logits, labels)
        values = (metrics.accuracy.value, metrics.f1, metrics.auc, float(F.cross_entropy(self.logits, labels)))
        # In a final evaluation, a probe's score is the one in metrics.json, so it is the one that loggers get.
        probe_scores = set() if self.trainer.state.fn == "fit" else set(self.trainer.callback_metrics)
        for name, value in zip(self.SCORES, values, strict=True):
            if f"{split}/{name}" not in probe_scores:
                self.log(f"{split}/{name}", value, prog_bar=name == "accuracy", sync_dist=True)
