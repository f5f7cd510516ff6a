"""Watching one step of a user's module, to verify that its model, inputs and labels are those that probes use."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from inspect import signature
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from advlens.errors import require
from advlens.models.input_embeddings import get_embedding_module
from callbacks.batches import READ_BATCH_ADVICE, UNLABELLED, TokenRow, remove_padding
from callbacks.contract import format_model_advice


class _Call(NamedTuple):
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    output: Any


class _LossRecorder(TorchFunctionMode):
    """Records the scores and the targets of each cross-entropy."""

    def __init__(self) -> None:
        super().__init__()
        self.losses: list[tuple[Tensor, Tensor]] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (F.cross_entropy, F.nll_loss):
            self.losses.append((args[0], args[1]))
        return function(*args, **(kwargs or {}))


@contextmanager
def _record_calls(module: nn.Module, calls: list[_Call]) -> Iterator[None]:
    """Append each call of `module.forward` to `calls`. A hook would miss direct calls, which PEFT makes."""
    own_forward = vars(module).get("forward")
    forward: Callable[..., Any] = module.forward

    @wraps(forward)
    def call_forward(*arguments: Any, **options: Any) -> Any:
        output = forward(*arguments, **options)
        calls.append(_Call(arguments, options, output))
        return output

    module.forward = call_forward
    try:
        yield
    finally:
        del module.forward
        if own_forward is not None:
            module.forward = own_forward


class StepTrace:
    """Records the calls of `module` and of its Hugging Face classifier `hf` until `close`. It changes no value."""

    def __init__(self, module: LightningModule, hf: Any) -> None:
        self._module = module
        self._hf = hf
        self._model_calls: list[_Call] = []
        self._module_calls: list[_Call] = []
        self._embedding_calls: list[_Call] = []
        self._stack = ExitStack()
        self._stack.enter_context(_record_calls(get_embedding_module(hf), self._embedding_calls))
        self._stack.enter_context(_record_calls(hf, self._model_calls))
        self.has_forward = type(module).forward is not LightningModule.forward
        if self.has_forward:
            self._stack.enter_context(_record_calls(module, self._module_calls))
        self._loss_recorder = _LossRecorder()
        self._stack.enter_context(self._loss_recorder)

    def close(self) -> None:
        self._stack.close()

    def is_empty(self) -> bool:
        """Return whether the step ran no part of the model, as one does whose body is `pass`."""
        return not self._embedding_calls and not self._model_calls

    def call_forward(self, inputs: dict[str, Tensor]) -> None:
        """Call the module's `forward` in each usual way until one works. `inputs` is a tokenizer's output."""
        for arguments, options in [((), inputs), ((inputs,), {}), (tuple(inputs.values()), {})]:
            with suppress(Exception), torch.no_grad():
                self._module.forward(*arguments, **options)
                return

    def has_type_ids(self) -> bool:
        """Return whether the step passed `token_type_ids` to the model."""
        return any(self._get_inputs(call).get("token_type_ids") is not None for call in self._model_calls)

    def require_same_model(self) -> None:
        """Raise `InputError` unless the step's predictions are the logits that `hf` computed from token ids."""
        module_name = type(self._module).__name__
        model_name = type(self._hf).__name__
        advice = format_model_advice(self._module, self._hf)
        require(
            any(self._get_inputs(call).get("input_ids") is not None for call in self._model_calls),
            f"the step of {module_name} does not call its {model_name} on token ids: {advice}",
        )
        logits = []
        for call in self._model_calls:
            logits += _list_matrices(call.output)[:1]
        outputs = _list_matrices([call.output for call in self._module_calls])
        require(
            not outputs or _has_equivalent(outputs, logits),
            f"{module_name}.forward returns other logits than its {model_name} does: {advice}",
        )
        scores = []
        for loss_scores, _ in self._loss_recorder.losses:
            if loss_scores.shape == logits[0].shape:
                scores.append(loss_scores)
        require(
            all(_has_equivalent([loss_scores], logits) for loss_scores in scores),
            f"the loss of {module_name} is computed from other logits than those of its {model_name}: {advice}",
        )

    def require_same_examples(self, rows: list[TokenRow], labels: list[int], use_type_ids: bool) -> None:
        """Raise `InputError` unless the step gave the model the tokens `rows`, and the loss the `labels`."""
        module_name = type(self._module).__name__
        seen_rows = set()
        has_mask = False
        for call in self._model_calls:
            inputs = self._get_inputs(call)
            if inputs.get("input_ids") is not None:
                has_mask |= inputs.get("attention_mask") is not None
                seen_rows.update(remove_padding(inputs, pad_id=None))
        if not use_type_ids:
            seen_rows = {row._replace(type_ids=bytes(len(row.type_ids))) for row in seen_rows}
        advice = READ_BATCH_ADVICE if has_mask else f"pass attention_mask to the model, or {READ_BATCH_ADVICE}"
        require(
            seen_rows.issuperset(rows),
            f"the step of {module_name} gives its model other tokens than probes read from the batch: {advice}",
        )
        targets = []
        for _, target in self._loss_recorder.losses:
            if target.shape == (len(labels),):
                targets.append(target.clamp(min=UNLABELLED).tolist())
        require(
            not targets or labels in targets,
            f"the loss of {module_name} uses other labels than probes read from the batch: {READ_BATCH_ADVICE}",
        )

    def _get_inputs(self, call: _Call) -> dict[str, Any]:
        names = list(signature(type(self._hf).forward).parameters)[1:]
        return dict(zip(names, call.arguments, strict=False)) | call.options


def _list_matrices(value: Any) -> list[Tensor]:
    """Return the floating-point tensors of two dimensions in a nesting of dicts and tuples."""
    if isinstance(value, Tensor):
        return [value] if value.ndim == 2 and value.is_floating_point() else []
    matrices = []
    if isinstance(value, Mapping | list | tuple):
        for member in value.values() if isinstance(value, Mapping) else value:
            matrices += _list_matrices(member)
    return matrices


@torch.no_grad()
def _has_equivalent(candidates: list[Tensor], logits: list[Tensor]) -> bool:
    """Return whether one of `candidates` is one of `logits`, or its softmax or log-softmax."""
    for candidate in candidates:
        for expected in logits:
            if candidate.shape != expected.shape:
                continue
            tolerance = 2 * max(torch.finfo(candidate.dtype).eps, torch.finfo(expected.dtype).eps)
            actual, raw = candidate.float(), expected.float()
            for variant, absolute_tolerance in [(raw, 0), (raw.softmax(1), tolerance), (raw.log_softmax(1), tolerance)]:
                if torch.allclose(actual, variant, tolerance, absolute_tolerance, equal_nan=True):
                    return True
    return False
