"""Finding the classifier and the tokenizer of a user's `LightningModule`."""

__lazy_modules__ = ["transformers"]

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from advlens.errors import InputError, get_first_line, require
from advlens.models.classifier import Classifier
from advlens.models.custom_head import CustomHeadModel

LOGITS_ADVICE = (
    "define compute_probe_logits(self, inputs) on the module, mapping a dict of input_ids and attention_mask to logits"
)


def is_model_declared(module: Any) -> bool:
    """Return whether `module` states what to probe, so that nothing has to be inferred from its first step."""
    return hasattr(module, "compute_probe_logits") or hasattr(module, "probed_submodule")


def create_classifier(module: Any, holders: list[Any]) -> Classifier:
    """Wrap the model of `module`, whose weights it shares.

    Args:
        module: The user's module.
        holders: Its data module and data loaders, which are searched for a tokenizer if `module` has none.

    Raises:
        InputError: If `module` does not meet the contract. The message says what to add.
    """
    name, hf = _find_model(module)
    tokenizer = _find_tokenizer(module, holders)
    if hasattr(module, "compute_probe_logits"):
        class_count = _count_classes(module, hf, tokenizer)
        return Classifier(CustomHeadModel(module, hf, module.compute_probe_logits, class_count), tokenizer, tuned=False)

    module_name = type(module).__name__
    require(
        _is_sequence_classifier(hf),
        f"{module_name}.{name} is a {type(hf).__name__}, which has no classification head: {LOGITS_ADVICE}",
    )
    own_weights = _list_own_weights(module)
    if own_weights and not is_model_declared(module):
        raise InputError(f"{module_name} has a weight of its own, {own_weights[0]}: {format_model_advice(module, hf)}")
    return Classifier(hf, tokenizer)


def format_model_advice(module: nn.Module, hf: Any) -> str:
    """Return what to add to a `module` whose logits may differ from those of its Hugging Face model `hf`."""
    name = next(name for name, submodule in module.named_modules() if submodule is hf)
    return f"{LOGITS_ADVICE}, or set probed_submodule = {name!r} on it to probe that model alone"


def _list_models(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the outermost Hugging Face models in `module`, with their dotted names."""
    if isinstance(module, transformers.PreTrainedModel):
        yield prefix, module
        return
    for name, child in module.named_children():
        yield from _list_models(child, f"{prefix}.{name}" if prefix else name)


def _is_sequence_classifier(hf: Any) -> bool:
    return any(base.__name__.endswith("ForSequenceClassification") for base in type(hf).__mro__)


def _find_model(module: Any) -> tuple[str, Any]:
    module_name = type(module).__name__
    name = getattr(module, "probed_submodule", "")
    submodules = dict(module.named_modules(remove_duplicate=False))
    require(
        isinstance(name, str) and name in submodules,
        f"{module_name}.probed_submodule must be the name of a submodule, got {name!r:.80}",
    )
    models = dict(_list_models(submodules[name], name))
    require(
        models,
        f"probes need a Hugging Face model in {name or module_name}: "
        "add self.model = AutoModelForSequenceClassification.from_pretrained(...)",
    )
    candidates = list(models)
    if len(candidates) > 1:  # such as a student and its frozen teacher
        candidates = [name for name in models if any(weight.requires_grad for weight in models[name].parameters())]
    require(
        len(candidates) == 1,
        f"{module_name} holds the Hugging Face models {', '.join(models)}: "
        f"name the one to probe on the module, as in probed_submodule = {next(iter(models))!r}",
    )
    return candidates[0], models[candidates[0]]


def _list_own_weights(module: nn.Module) -> list[str]:
    model_weights: set[nn.Parameter] = set()
    for _, model in _list_models(module):
        model_weights.update(model.parameters())
    return [name for name, weight in module.named_parameters() if weight not in model_weights]


def _find_tokenizer(module: Any, holders: list[Any]) -> Any:
    module_name = type(module).__name__
    for holder in [module, *holders]:
        tokenizers = _list_tokenizers(holder)
        if len(tokenizers) == 1:
            return tokenizers[0]
        require(not tokenizers, f"{type(holder).__name__} has several tokenizers: set {module_name}.tokenizer to one")
    raise InputError(
        f"probes need the model's tokenizer: add self.tokenizer = AutoTokenizer.from_pretrained(...) to {module_name}"
    )


def _list_tokenizers(holder: Any) -> list[Any]:
    """Return the attribute `tokenizer` of `holder`, or else all of its attributes that are tokenizers."""
    if isinstance(getattr(holder, "tokenizer", None), transformers.PreTrainedTokenizerBase):
        return [holder.tokenizer]
    values = [*holder.args, *holder.keywords.values()] if isinstance(holder, partial) else []
    tokenizers = {}
    for value in [*values, *getattr(holder, "__dict__", {}).values()]:
        if isinstance(value, transformers.PreTrainedTokenizerBase):
            tokenizers[id(value)] = value
    return list(tokenizers.values())


def _count_classes(module: Any, hf: Any, tokenizer: Any) -> int:
    """Call `compute_probe_logits` on two texts in eval mode. The caller restores the modes."""
    ids = torch.tensor([tokenizer.backend_tokenizer.encode("a b").ids] * 2, device=next(hf.parameters()).device)
    name = f"{type(module).__name__}.compute_probe_logits"
    module.eval()
    try:
        with torch.no_grad():
            logits = module.compute_probe_logits({"input_ids": ids, "attention_mask": torch.ones_like(ids)})
    except Exception as error:
        raise InputError(f"{name} fails on a dict of input_ids and attention_mask: {get_first_line(error)}") from error
    description = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
    require(
        isinstance(logits, Tensor) and logits.ndim == 2 and len(logits) == 2 and logits.shape[1] > 1,
        f"{name} must return logits of shape (texts, classes) for two or more classes, got {description} for 2 texts",
    )
    return logits.shape[1]
