"""How model families differ from a plain transformer."""

from typing import Any, Literal

from advlens.errors import InputError

PaddingSide = Literal["left", "right"]

UNSUPPORTED_FAMILIES = {
    "canine": "it hashes characters and has no word embedding matrix",
    "ibert": "its quantised embedding module returns a scale beside the embeddings",
    "layoutlmv2": "it needs page images and bounding boxes",
    "mra": "its attention returns zeros without a custom CUDA kernel",
    "perceiver": "it exposes latent vectors, not word embeddings",
    "reformer": "its reversible layers have no gradient in evaluation mode",
    "tapas": "it needs tables as input",
}
"""The `model_type` of each sequence classifier that is refused, with the reason."""

# In these families, padding reaches the logits through sparse attention, convolutions, pooling or the head.
PADDING_SENSITIVE_FAMILIES = frozenset(
    {"big_bird", "bigbird_pegasus", "convbert", "fnet", "funnel", "nystromformer", "t5gemma2", "yoso"}
)


def require_supported_family(config: Any) -> None:
    """Raise `InputError` if classifiers with this Hugging Face config are refused."""
    reason = UNSUPPORTED_FAMILIES.get(config.model_type)
    if reason:
        raise InputError(f"the model family {config.model_type!r} is not supported: {reason}")


def get_padding_side(hf: Any) -> PaddingSide | None:
    """Return the side on which padding leaves the outputs of `hf` unchanged, or None if there is no such side."""
    config = hf.config
    if config.model_type in PADDING_SENSITIVE_FAMILIES:
        return None
    if config.model_type in {"flaubert", "xlm", "xlnet"} and config.summary_type != "first":
        if config.model_type == "xlnet" and config.summary_type == "last":
            return "left"
        return None
    return "right"


def reads_time_major_ids(hf: Any) -> bool:
    """Return whether `hf` embeds ids of shape (length, text_count)."""
    return hf.config.model_type == "xlnet"


def restore_sparse_attention(hf: Any, length: int | None = None) -> None:
    """Select BigBird's configured attention, unless texts of `length` tokens are too short for it.

    After one short text, transformers leaves the model in full attention, so logits would depend on the batch order.
    """
    config = hf.config
    if config.model_type not in {"big_bird", "bigbird_pegasus"}:
        return
    if length is None or length > (5 + 2 * config.num_random_blocks) * config.block_size:
        encoder = hf.base_model.base_model
        if config.is_encoder_decoder:
            encoder = encoder.encoder
        encoder.set_attention_type(config.attention_type)
