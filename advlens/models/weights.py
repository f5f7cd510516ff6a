"""Reading a checkpoint's weights, and refusing missing or non-finite ones."""

from typing import Any

import torch
from torch import nn

from advlens.errors import InputError

# A masked language model's checkpoint has no pooler, and a model without a base model has no other mark of its head.
_HEAD_MODULES = frozenset({"pooler", "classifier"})


def load_weights(model_class: Any, source: str | None, **options: Any) -> tuple[Any, list[str]]:
    """Call `model_class.from_pretrained(source, **options)`.

    Returns:
        The model, and the names of the head's weights that are random because the checkpoint has none of their shape.

    Raises:
        InputError: If a weight outside the head would be random.
    """
    model, report = model_class.from_pretrained(
        source, trust_remote_code=False, output_loading_info=True, ignore_mismatched_sizes=True, **options
    )
    random_names = set(report["missing_keys"])
    for mismatch in report["mismatched_keys"]:
        random_names.add(mismatch if isinstance(mismatch, str) else mismatch[0])  # version 5 adds both shapes
    untrained = sorted(random_names)

    missing_names = [name for name in untrained if not _is_head_weight(model, name)]
    if missing_names:
        message = (
            f"the checkpoint {source or model.name_or_path} lacks {len(missing_names)} weights of "
            f"{type(model).__name__}, or has them in another shape, so they would be random: {missing_names[0]}"
        )
        renamed = [name for name in report["unexpected_keys"] if name.endswith(missing_names[0])]
        if renamed:
            prefix = renamed[0].removesuffix(missing_names[0])
            message += f". Its names start with {prefix!r}: save the unwrapped model, or remove that prefix"
        raise InputError(message)
    return model, untrained


def _is_head_weight(model: Any, name: str) -> bool:
    if _HEAD_MODULES.intersection(name.split(".")):
        return True
    return model.base_model is not model and not name.startswith(f"{model.base_model_prefix}.")


def require_finite_weights(model: nn.Module, model_name: str) -> None:
    """Raise `InputError`, naming `model_name` and the weight, if a parameter of `model` has a NaN or an infinity."""
    name = find_non_finite_weight(model)
    if name is not None:
        raise InputError(
            f"the weight {name} of {model_name} is not finite (NaN or infinite): "
            "its training diverged, or the file is corrupt"
        )


def find_non_finite_weight(model: nn.Module) -> str | None:
    """Return the name of the first parameter with a NaN or an infinity. This waits for the device."""
    checks = {}
    for name, weight in model.named_parameters():
        if weight.is_floating_point() and weight.numel():
            # NaN propagates to the extremes. `weight.isfinite()` would allocate, and take 25 times as long on a CPU.
            checks[name] = torch.stack(torch.aminmax(weight.detach())).isfinite().all()
    for name, is_finite in checks.items():
        if not is_finite:
            return name
    return None
