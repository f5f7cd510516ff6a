"""Calling a Hugging Face model's `forward` with given word embeddings instead of its lookup."""

import inspect
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from advlens.data.tokens import Tokens
from advlens.errors import NotApplicable, require
from advlens.models.families import get_padding_side, reads_time_major_ids, restore_sparse_attention
from advlens.models.input_embeddings import get_decoder_embedding_module, get_embedding_module


def get_position_offset(base: Any) -> int:
    """Return the position id of a text's first token. RoBERTa and its relatives start after the padding index."""
    position_embeddings = getattr(getattr(base, "embeddings", None), "position_embeddings", None)
    padding_index = getattr(position_embeddings, "padding_idx", None)
    return 0 if padding_index is None else padding_index + 1


def run_hf_forward(hf: Any, embeddings: Tensor, tokens: Tokens, use_type_ids: bool, **options: Any) -> Any:
    """Call `hf` on one padded batch, with `embeddings` instead of its lookup. It adds no host synchronisation.

    The token ids are passed too, because models derive positions and the end of a text from them.

    Args:
        hf: A Hugging Face model. Its config needs no `pad_token_id`.
        embeddings: Word embeddings, shape (token_count, embedding_dim).
        tokens: The packed batch.
        use_type_ids: Whether to pass `token_type_ids`.
        options: Further arguments of the model's `forward`.

    Returns:
        The model's output. Per-token tensors in it are padded on the right, except XLNet's.
    """
    packing = tokens.packing
    ids = packing.pad(tokens.ids)
    type_ids = packing.pad(tokens.type_ids) if use_type_ids else None
    mask = packing.mask if packing.needs_padding else None
    return _call_model(hf, packing.pad(embeddings), ids, type_ids, mask, options)


def run_hf_forward_unpadded(
    hf: Any, embeddings: Tensor, tokens: Tokens, use_type_ids: bool, **options: Any
) -> list[Any]:
    """Call `hf` on each run of consecutive texts of equal length, for a model whose output depends on padding.

    The arguments are those of `run_hf_forward`. Returns the model's outputs, in the order of the texts.
    """
    outputs = []
    for first_row, text_count, length in tokens.packing.equal_length_groups:
        shape = (text_count, length)
        group = slice(first_row, first_row + text_count * length)
        type_ids = tokens.type_ids[group].view(shape) if use_type_ids else None
        group_embeddings = embeddings[group].unflatten(0, shape)
        outputs.append(_call_model(hf, group_embeddings, tokens.ids[group].view(shape), type_ids, None, options))
    return outputs


def compute_token_outputs(hf: Any, embeddings: Tensor, tokens: Tokens, use_type_ids: bool) -> Tensor:
    """Return the model's first output for every token, shape (token_count, width), unaffected by padding.

    That output is a base model's last hidden state, or a language model's logits.
    """
    if get_padding_side(hf) == "right":
        return tokens.packing.unpad(run_hf_forward(hf, embeddings, tokens, use_type_ids)[0])
    outputs = run_hf_forward_unpadded(hf, embeddings, tokens, use_type_ids)
    return torch.cat([output[0].flatten(0, 1) for output in outputs])


def compute_hf_hidden_states(
    hf: Any, embeddings: Tensor, tokens: Tokens, use_type_ids: bool, layers: Collection[int], allows_padding: bool
) -> dict[int, Tensor]:
    """Return the entries `layers` of transformers' `hidden_states`, each of shape (token_count, width).

    Raises:
        NotApplicable: If one of them is not one vector per token.
    """
    if allows_padding and get_padding_side(hf) == "right":
        outputs = [run_hf_forward(hf, embeddings, tokens, use_type_ids, output_hidden_states=True)]
        lengths = [tokens.packing.max_length]
    else:
        outputs = run_hf_forward_unpadded(hf, embeddings, tokens, use_type_ids, output_hidden_states=True)
        lengths = [group.length for group in tokens.packing.equal_length_groups]
    states = {}
    for layer in layers:
        parts = []
        for output, length in zip(outputs, lengths, strict=True):
            padded = get_output_hidden_states(output)[layer]
            if padded.ndim != 3 or padded.shape[1] < length:
                raise NotApplicable(f"layer {layer} of {type(hf).__name__} does not output one vector for each token")
            parts.append(padded[:, :length])
        if len(parts) == 1:
            states[layer] = tokens.packing.unpad(parts[0])
        else:
            states[layer] = torch.cat([part.flatten(0, 1) for part in parts])
    return states


def get_output_hidden_states(output: Any) -> Sequence[Tensor]:
    """Return the hidden states in a model's `output`: the encoder's in an encoder-decoder, and none if it has none."""
    return output.get("encoder_hidden_states") or output.get("hidden_states") or ()


def _call_model(
    hf: Any, embeddings: Tensor, ids: Tensor, type_ids: Tensor | None, mask: Tensor | None, options: dict[str, Any]
) -> Any:
    """Call `hf` on right-padded tensors, shape (text_count, length, ...). `mask` is None if there is no padding."""
    inputs = {"input_ids": ids.long()}
    if type_ids is not None:
        inputs["token_type_ids"] = type_ids.long()
    if _accepts_use_cache(hf.__class__):
        options.setdefault("use_cache", False)
    restore_sparse_attention(hf, ids.shape[1])

    with ExitStack() as stack:
        pad_id = _get_pad_id(hf)
        if pad_id is None:
            pad_id = 0
            if _has_classification_head(hf):
                stack.enter_context(_override_pad_id(hf, pad_id))
                inputs["input_ids"] = _hide_id(inputs["input_ids"], ids == pad_id, pad_id)
        if hf.config.is_encoder_decoder:
            inputs["input_ids"] = _hide_inner_eos_ids(hf, inputs["input_ids"], mask, pad_id)

        if mask is None:
            embeddings = embeddings.clone()  # some models scale their embeddings in place
        else:
            # Zeros are what a convolution over an unpadded text reads beyond its end, as in MobileBERT.
            embeddings = embeddings.where(mask[..., None], 0)
            inputs["input_ids"] = inputs["input_ids"].where(mask, pad_id)
            inputs["attention_mask"] = mask.long()
            if get_padding_side(hf) == "left":
                embeddings = _move_padding_left(embeddings, mask)
                inputs = {name: _move_padding_left(tensor, mask) for name, tensor in inputs.items()}

        if reads_time_major_ids(hf):
            embeddings = embeddings.transpose(0, 1)
        substitutions = [Substitution(get_embedding_module(hf), embeddings, offset=0)]
        if hf.config.is_encoder_decoder:
            # The decoder reads the same text after a start token. A clean copy there would weaken every attack.
            substitutions.append(Substitution(get_decoder_embedding_module(hf), embeddings, offset=1))
        pending = list(substitutions)

        def substitute(module: Any, _: Any, output: Tensor) -> Tensor:
            if pending and pending[0].module is module:
                return pending.pop(0).apply(output)
            return output

        for module in {substitution.module for substitution in substitutions}:
            stack.enter_context(module.register_forward_hook(substitute))
        output = hf(**inputs, **options)
    require(not pending, f"{type(hf).__name__} does not call its input embedding module, so it cannot be attacked")
    return output


class Substitution:
    """Vectors, (text_count, length, width), that replace one call's output of `module`, from position `offset` on."""

    def __init__(self, module: Any, embeddings: Tensor, offset: int) -> None:
        self.module = module
        self._embeddings = embeddings
        self._offset = offset

    def apply(self, output: Tensor) -> Tensor:
        embeddings = self._embeddings.to(output.dtype)
        if self._offset == 0 and embeddings.shape == output.shape:
            return embeddings
        # Longformer and BigBird append further padding, and a decoder may drop the last token.
        embeddings = embeddings[:, : output.shape[1] - self._offset]
        end = self._offset + embeddings.shape[1]
        return torch.cat([output[:, : self._offset], embeddings, output[:, end:]], dim=1)


@cache
def _accepts_use_cache(model_class: Any) -> bool:
    return "use_cache" in inspect.signature(model_class.forward).parameters


def _has_classification_head(hf: Any) -> bool:
    return not hf.can_generate()


def _get_pad_id(hf: Any) -> int | None:
    """Return the config's padding id, or None if it has no valid one."""
    pad_id = getattr(hf.config.get_text_config(), "pad_token_id", None)
    if pad_id is None or not 0 <= pad_id < len(get_embedding_module(hf).weight):
        return None
    return pad_id


@contextmanager
def _override_pad_id(hf: Any, pad_id: int) -> Iterator[None]:
    """Set the padding id for one call, because a decoder's head finds each text's last token by it."""
    config = hf.config.get_text_config()
    if not hasattr(config, "pad_token_id"):
        yield
        return
    original_id = config.pad_token_id
    config.pad_token_id = pad_id
    try:
        yield
    finally:
        config.pad_token_id = original_id


def _hide_id(ids: Tensor, selection: Tensor, *reserved_ids: int) -> Tensor:
    """Replace the selected ids by one that is not reserved. Their embeddings are substituted, so any id serves."""
    return ids.masked_fill(selection, min({0, 1, 2} - set(reserved_ids)))


def _hide_inner_eos_ids(hf: Any, ids: Tensor, mask: Tensor | None, pad_id: int) -> Tensor:
    """Keep only each text's last end-of-sequence id. BART's and T5's heads read that one, and need equal counts."""
    eos_id = getattr(hf.config, "eos_token_id", None)
    if not isinstance(eos_id, int):
        return ids
    is_eos = ids == eos_id
    if mask is not None:
        is_eos &= mask
    is_inner_eos = is_eos & (is_eos.cumsum(1) < is_eos.sum(1, keepdim=True))
    return _hide_id(ids, is_inner_eos, eos_id, pad_id)


def _move_padding_left(padded: Tensor, mask: Tensor) -> Tensor:
    """Rotate each row of `padded`, shape (text_count, length, ...), so that its text ends at the last position."""
    text_count, length = mask.shape
    positions = (torch.arange(length, device=mask.device) + mask.sum(1, keepdim=True)) % length
    return padded[torch.arange(text_count, device=mask.device)[:, None], positions]
