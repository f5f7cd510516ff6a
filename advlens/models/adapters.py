"""Loading a PEFT adapter, merged into the weights of its base model."""

__lazy_modules__ = ["transformers"]

from typing import Any

import torch
import transformers
from torch import Tensor

from advlens.errors import InputError, require
from advlens.models.input_embeddings import get_embedding_module
from advlens.models.weights import load_weights

_AUTO_CLASSES_BY_TASK = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "FEATURE_EXTRACTION": "AutoModel",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
}
_PEFT_PREFIX = "base_model.model."


def load_adapter_model(
    auto_class: str, source: str, dtype: torch.dtype | str, options: dict[str, Any]
) -> tuple[Any, list[str], str]:
    """Load the adapter at `source`, a directory or a Hub id, as a plain transformers model.

    The other arguments are those of `load_pretrained`.

    Returns:
        The model, the names of its head's random weights, and the source of its tokenizer.
    """
    try:
        import peft
    except ImportError as error:
        raise InputError(f"{source} is a PEFT adapter, which needs peft: pip install 'advlens[peft]'") from error

    adapter_config: Any = peft.PeftConfig.from_pretrained(source)
    require(
        not adapter_config.is_prompt_learning,
        f"{source} is a {type(adapter_config).__name__} adapter, which cannot be merged into its base model: "
        "load it with peft, and pass it to advlens.Classifier(model, tokenizer)",
    )
    base_source = adapter_config.base_model_name_or_path
    require(base_source, f"adapter_config.json in {source} has no base_model_name_or_path")
    adapter_weights = {}
    for name, weight in peft.load_peft_weights(source, device="cpu").items():
        adapter_weights[name.removeprefix(_PEFT_PREFIX)] = weight

    base_class = getattr(transformers, _AUTO_CLASSES_BY_TASK.get(adapter_config.task_type, auto_class))
    base_model, untrained = _load_base_model(base_class, source, base_source, adapter_weights, dtype)
    peft_model: Any = peft.get_peft_model(base_model, adapter_config)
    peft_model.load_adapter(source, "default", torch_device="cpu", strict_adapter_check="error")
    merged_model = peft_model.merge_and_unload()

    # Loading the merged weights as a checkpoint gives the requested head, and reports which weights are random.
    state_dict = merged_model.state_dict()
    for name in set(untrained) - set(adapter_weights):
        del state_dict[name]
    config = merged_model.config
    config.update(options)
    with torch.device("meta"):
        model_class = type(getattr(transformers, auto_class).from_config(config))
    model, untrained = load_weights(model_class, None, config=config, state_dict=state_dict, dtype=merged_model.dtype)
    model.name_or_path = source
    return model, untrained, _select_source("tokenizer_config.json", source, base_source)


def _load_base_model(
    auto_class: Any, source: str, base_source: str, adapter_weights: dict[str, Tensor], dtype: torch.dtype | str
) -> tuple[Any, list[str]]:
    """Load the base model with the class count and vocabulary size of the adapter, which records neither."""
    config_source = _select_source("config.json", source, base_source)
    config = transformers.AutoConfig.from_pretrained(config_source, trust_remote_code=False)
    base_config = transformers.AutoConfig.from_pretrained(base_source, trust_remote_code=False)
    config.get_text_config().vocab_size = base_config.get_text_config().vocab_size
    with torch.device("meta"):
        skeleton = auto_class.from_config(config, trust_remote_code=False)

    vocab_size = None
    for name, module in skeleton.named_modules():
        weight = adapter_weights.get(f"{name}.weight", adapter_weights.get(f"{name}.base_layer.weight"))
        if weight is None or len(weight) == len(module.weight):
            continue
        if module is get_embedding_module(skeleton):
            vocab_size = len(weight)
        elif len(module.weight) == config.num_labels:
            config.num_labels = len(weight)

    base_model, untrained = load_weights(auto_class, base_source, config=config, dtype=dtype)
    if vocab_size is not None:
        base_model.resize_token_embeddings(vocab_size, mean_resizing=False)
    return base_model, untrained


def _select_source(file_name: str, source: str, base_source: str) -> str:
    """Return the adapter's `source` if it has the file, and otherwise the base model's."""
    return source if transformers.utils.has_file(source, file_name) else base_source
