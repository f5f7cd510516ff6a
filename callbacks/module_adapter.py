"""What lets probes run in a user's own `LightningModule`, with ordinary data loaders."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy
from lightning.pytorch.utilities import rank_zero_info, rank_zero_warn
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn

from advlens.data.examples import Examples
from advlens.distributed import configure_execution, synchronize_errors
from advlens.errors import require
from advlens.evaluation import Evaluation
from advlens.measurements.agreement import AgreementMeasurement
from advlens.measurements.base import check_probes
from advlens.measurements.subspace import SubspaceMeasurement
from advlens.models.classifier import Classifier
from advlens.models.tokenizer import create_tokenizer
from advlens.models.weights import require_finite_weights
from advlens.text.segments import get_segments
from callbacks.batches import READ_BATCH_ADVICE, UNLABELLED, Batch, Record, read_batch
from callbacks.contract import create_classifier, is_model_declared
from callbacks.evaluations import discard_shared_evaluation
from callbacks.records import BatchReservoir, create_examples, gather_records, is_map_style, split_tokens
from callbacks.scalar_log import ScalarLog
from callbacks.step_trace import StepTrace

_TRAINING_TEXT_COUNT = 5000


class ModuleAdapter(Callback):
    """Gives probes what `StandardClassifier` and `TextDataModule` give them. The first probe adds it to the trainer.

    It copies examples from the batches that the trainer passes to the module, so it changes no loader's state.
    """

    progress_store = None
    classifier: Classifier

    def __init__(self) -> None:
        self.scalar_log = ScalarLog()
        self._trainer: Any = None
        self._module: Any = None
        self._records: dict[str, list[Record]] = {}
        self._examples: dict[str, Examples] = {}
        self._held_out_records: list[Record] = []
        self._reservoir: BatchReservoir | None = None  # None once the first epoch has ended
        self._is_step_checked = False
        self._traced_step: tuple[StepTrace | None, Batch] | None = None

    # The interface of probes

    @property
    def SCORES(self) -> set[str]:
        """The validation metrics that the module logs itself, without `val/`."""
        return {name.removeprefix("val/") for name in self.scalar_log.module_names if name.startswith("val/")}

    def examples(self, split: str) -> Examples | None:
        """Return the examples that the loader of `split` has given, or None if it has given none."""
        if split not in self._examples and self._records.get(split):
            with torch.inference_mode(False):
                self._examples[split] = create_examples(self._records[split], self.classifier.tokenizer)
        return self._examples.get(split)

    def get_all_texts(self) -> set[str]:
        """Return every text that probes can see, with the segments of a pair as separate texts."""
        texts: set[str] = set()
        for examples in filter(None, map(self.examples, self._records)):
            for text in examples.texts:
                texts.update(get_segments(text))
        return texts

    def compute_weights_id(self) -> tuple[int, list[float]]:
        return self._trainer.global_step, self.classifier.compute_fingerprint()

    def get_logits(self, split: str) -> Tensor | None:
        return None

    def require_finite_weights(self) -> None:
        require_finite_weights(self.classifier.hf, type(self._module).__name__)

    @contextmanager
    def run_job(self, name: object, *, resumable: bool = True) -> Iterator[None]:
        """Run the block as a job of all ranks, which leaves the random generators and the modes unchanged."""
        show_progress = self._trainer.is_global_zero and self._trainer.progress_bar_callback is not None
        execution = configure_execution(sharded=True, progress=show_progress)
        with _isolate_state(self._module), execution, synchronize_errors():
            yield

    # The start of `fit`, `validate` and `test`

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        self._records.clear()
        self._reservoir = BatchReservoir(_count_training_texts(trainer.callbacks))
        self._start_stage(trainer, pl_module)

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._held_out_records = []
        if trainer.state.fn != "fit":
            self._start_stage(trainer, pl_module)
        self._require_classifier()
        loader_count = len(_flatten_loaders(self._get_held_out_loaders()))
        index = self._get_loader_index()
        require(
            index in range(loader_count),
            f"{type(pl_module).__name__}.probed_dataloader_idx is {index!r}, but there are {loader_count} loaders",
        )
        if loader_count > 1 and not self._is_step_checked and not hasattr(pl_module, "probed_dataloader_idx"):
            rank_zero_info(f"Probes read the first of {loader_count} loaders. Set probed_dataloader_idx to choose one.")

    on_test_start = on_validation_start

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._require_classifier()
        if not trainer.enable_validation:
            rank_zero_warn("There is no validation loader, so probes that score held-out texts run only in `test`.")
        loaders = _flatten_loaders(trainer.val_dataloaders)
        if (
            self._is_step_checked
            or not trainer.enable_validation
            or self._get_loader_index() not in range(len(loaders))
        ):
            return
        # Without a sanity check, a fault in the validation batches would show only after the first epoch.
        loader = loaders[self._get_loader_index()]
        if is_map_style(loader) and loader.batch_sampler is not None and len(loader.dataset):
            with _isolate_state(pl_module):
                batch = loader.collate_fn([loader.dataset[index] for index in range(min(2, len(loader.dataset)))])
                self._read_batch(batch).convert_to_records(self.classifier)

    def _start_stage(self, trainer: Trainer, module: Any) -> None:
        strategy = trainer.strategy
        require(
            isinstance(strategy, SingleDeviceStrategy | DDPStrategy) and not isinstance(strategy, DeepSpeedStrategy),
            f"the strategy is {type(strategy).__name__}, but probes need the whole model on every rank: use ddp",
        )
        if type(module) is not type(self._module):
            self._records.clear()
        self._trainer = trainer
        self._module = module
        self._examples.clear()
        self._is_step_checked = False
        self.scalar_log = ScalarLog()
        vars(self).pop("classifier", None)
        discard_shared_evaluation(trainer)

    def _require_classifier(self) -> None:
        """Create the classifier once per stage. The loaders, which may hold the tokenizer, exist only by now."""
        if hasattr(self, "classifier"):
            return
        holders = [self._trainer.datamodule]
        for loader in _flatten_loaders([self._trainer.train_dataloader, self._get_held_out_loaders()]):
            holders += [getattr(loader, "collate_fn", None), getattr(loader, "dataset", None)]
        with _isolate_state(self._module):
            self.classifier = create_classifier(self._module, holders)

    # Batches

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        if self._reservoir is None:
            return
        batch = _select_first_batch(batch, trainer.train_dataloader)
        if batch is not None:
            parsed = self._read_batch(batch)
            self._reservoir.add(parsed)
            self._start_step_check(parsed)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if dataloader_idx == self._get_loader_index():
            parsed = self._read_batch(batch)
            self._held_out_records += parsed.convert_to_records(self.classifier)
            self._start_step_check(parsed)

    on_test_batch_start = on_validation_batch_start

    def _read_batch(self, batch: Any) -> Batch:
        if hasattr(self._module, "read_probe_batch"):
            batch = self._module.read_probe_batch(batch)
        return read_batch(batch, self.classifier.label_names)

    def _get_held_out_loaders(self) -> Any:
        return self._trainer.test_dataloaders if self._trainer.state.fn == "test" else self._trainer.val_dataloaders

    def _get_loader_index(self) -> int:
        return getattr(self._module, "probed_dataloader_idx", 0)

    # The check of the first step. It ends before the backward pass, so no weight has changed by then.

    def _start_step_check(self, batch: Batch) -> None:
        if self._is_step_checked:
            return
        self._is_step_checked = True
        with _isolate_state(self._module):
            examples = create_examples(batch.convert_to_records(self.classifier), self.classifier.tokenizer)
            _require_matching_tokenizer(self.classifier, examples)
            check_probes(self._trainer.callbacks, Evaluation(self.classifier, examples))
        trace = None if is_model_declared(self._module) else StepTrace(self._module, self.classifier.hf)
        self._traced_step = (trace, batch)

    def _finish_step_check(self, *_: Any, **__: Any) -> None:
        if self._traced_step is None:
            return
        trace, batch = self._traced_step
        self._close_trace()
        classifier = self.classifier
        pretrained = classifier.tokenizer.pretrained
        # A tokenizer keeps the truncation of its last call, which for a batch of texts was the step's.
        if batch.segments and (truncation := pretrained.backend_tokenizer.truncation):
            classifier.tokenizer = create_tokenizer(classifier.hf, pretrained, truncation["max_length"])
        if trace is None:
            return
        if trace.is_empty():
            self._check_without_step(batch)
            return
        trace.require_same_model()
        classifier.tokenizer.use_type_ids &= trace.has_type_ids()
        records = batch.convert_to_records(classifier)
        rows = split_tokens(create_examples(records, classifier.tokenizer).tokens)
        trace.require_same_examples(rows, [record.label for record in records], classifier.tokenizer.use_type_ids)

    def _check_without_step(self, batch: Batch) -> None:
        """After a step that did not run the model, check the next one in `fit`, and otherwise `forward`."""
        if self._trainer.state.fn == "fit":
            self._is_step_checked = False
            return
        record = batch.convert_to_records(self.classifier)[0]
        ids = create_examples([record], self.classifier.tokenizer).tokens.ids.long()[None].to(self.classifier.device)
        with _isolate_state(self._module), closing(StepTrace(self._module, self.classifier.hf)) as trace:
            if not trace.has_forward:
                return
            trace.call_forward({"input_ids": ids, "attention_mask": torch.ones_like(ids)})
        trace.require_same_model()

    on_before_backward = on_train_batch_end = on_validation_batch_end = on_test_batch_end = _finish_step_check

    def _close_trace(self, *_: Any, **__: Any) -> None:
        if self._traced_step is not None and self._traced_step[0] is not None:
            self._traced_step[0].close()
        self._traced_step = None

    on_exception = _close_trace

    # The ends of epochs. This callback is the first, so these run before the probes.

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.sanity_checking:
            return
        loader = _flatten_loaders(self._get_held_out_loaders())[self._get_loader_index()]
        self._store_records("test" if trainer.testing else "val", gather_records(self._held_out_records, loader))
        self._held_out_records = []
        if trainer.state.fn == "fit":
            self._store_training_records()
        self.scalar_log.start_evaluation(trainer, pl_module)

    on_test_epoch_end = on_validation_epoch_end

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.scalar_log.finish_evaluation(trainer)

    on_test_end = on_validation_end

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._store_training_records()
        if self._records.get("train"):  # a run that resumes at an epoch's end has seen no batch yet
            self._reservoir = None
        self.scalar_log.update_module_names(trainer)

    def teardown(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        discard_shared_evaluation(trainer)  # it refers to the trainer, and so would keep both alive

    def _store_training_records(self) -> None:
        if self._reservoir is None:
            return
        records = []
        for batch in self._reservoir.batches:
            records += batch.convert_to_records(self.classifier)
        self._store_records("train", gather_records(records))

    def _store_records(self, split: str, records: list[Record]) -> None:
        """Keep the earlier order of the same records, so that a shuffled loader gives the same sample every epoch."""
        records = [record for record in records if record.label != UNLABELLED] or records
        if Counter(records) != Counter(self._records.get(split, ())):
            self._records[split] = records
            self._examples.pop(split, None)


def get_adapter(trainer: Any) -> ModuleAdapter | None:
    """Return the adapter among the callbacks of `trainer`, if it has one."""
    return next((callback for callback in trainer.callbacks if isinstance(callback, ModuleAdapter)), None)


def get_probed_module(trainer: Any) -> Any:
    """Return what supplies the classifier and runs jobs: the adapter, or else the `StandardClassifier`."""
    return get_adapter(trainer) or trainer.lightning_module


def get_probed_data(trainer: Any) -> Any:
    """Return what supplies the examples: the adapter, or else the `TextDataModule`."""
    return get_adapter(trainer) or trainer.datamodule


def install_adapter(trainer: Any, module: Any) -> None:
    """Make an adapter the first callback of `trainer`, unless `module` is one of advlens, which needs none."""
    adapters = [] if hasattr(module, "run_job") else [get_adapter(trainer) or ModuleAdapter()]
    others = [callback for callback in trainer.callbacks if not isinstance(callback, ModuleAdapter)]
    trainer.callbacks = adapters + others  # a new list, because Lightning is iterating the old one


@contextmanager
def _isolate_state(module: nn.Module) -> Iterator[None]:
    """Allow gradients in the block, and restore the random generators and each submodule's mode after it."""
    modes = [(submodule, submodule.training) for submodule in module.modules()]
    with ExitStack() as stack:
        random_state = isolate_rng()
        random_state.__enter__()
        stack.callback(random_state.__exit__, None, None, None)  # it restores nothing if it is given an exception
        for submodule, is_training in modes:
            stack.callback(setattr, submodule, "training", is_training)
        stack.enter_context(torch.inference_mode(False))
        yield


def _count_training_texts(callbacks: list[object]) -> float:
    counts: list[float] = [_TRAINING_TEXT_COUNT]
    for probe in callbacks:
        if isinstance(probe, SubspaceMeasurement | AgreementMeasurement):
            counts.append(math.inf if probe.samples is None else probe.samples)
    return max(counts)


def _flatten_loaders(loaders: Any) -> list[Any]:
    if not isinstance(loaders, Mapping | list | tuple):
        return [] if loaders is None else [loaders]
    flattened = []
    for member in loaders.values() if isinstance(loaders, Mapping) else loaders:
        flattened += _flatten_loaders(member)
    return flattened


def _select_first_batch(batch: Any, loaders: Any) -> Any:
    """Return the first loader's part of a training batch, which is nested as `loaders` are."""
    if isinstance(loaders, Mapping):
        key = next(iter(loaders))
        return _select_first_batch(batch[key], loaders[key])
    if isinstance(loaders, list | tuple):
        return _select_first_batch(batch[0], loaders[0])
    return batch


def _require_matching_tokenizer(classifier: Classifier, examples: Examples) -> None:
    """Raise `InputError` if the decoded texts give other tokens. One that was cut inside a word may end differently."""
    expected = examples.tokens.packing.pad(examples.tokens.ids)
    tokens = classifier.tokenize(examples.texts)
    actual = tokens.packing.pad(tokens.ids)
    length = min(expected.shape[1], actual.shape[1])
    is_equal = (expected[:, :length] == actual[:, :length])[examples.tokens.packing.mask[:, :length]]
    require(
        is_equal.float().mean() > 0.5,
        "the batch's input_ids are not what the module's tokenizer gives for their text: set self.tokenizer to the "
        f"one that made them, keep its special tokens, or {READ_BATCH_ADVICE}",
    )
