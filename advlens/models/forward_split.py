"""Splitting a Hugging Face model's own `forward` at one layer's output.

Nothing here is specific to a family. One traced pass finds the module call that returns the layer's hidden states, and
the split is then compared with the whole pass.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from advlens.data.tokens import Tokens
from advlens.errors import InputError, require
from advlens.models.families import reads_time_major_ids
from advlens.models.hf_forward import Substitution, get_output_hidden_states, run_hf_forward
from advlens.models.reference import match_reference


@dataclass(frozen=True, eq=False)
class _ModuleCall:
    """One call in a forward pass.

    Attributes:
        module: The called module.
        index: The number of its earlier calls in the pass. ALBERT's layers are calls of one module.
        output_count: The length of the tuple that it returns, or None if it returns a tensor.
    """

    module: nn.Module
    index: int
    output_count: int | None


class _LayerReached(Exception):
    """Ends a forward pass whose remaining layers are not needed."""


@dataclass(frozen=True, eq=False)
class ForwardSplit:
    """The two parts of a sequence classifier's forward pass.

    Attributes:
        hf: The model.
        use_type_ids: Whether it reads token type ids.
        allows_padding: Whether texts of different lengths can share a call, padded on the right.
        boundary: The call whose output is the layer's hidden states.
        skipped_calls: The layers up to `boundary` that return their input in `classify`, instead of running.
        has_bypass: Whether the word embeddings also reach the logits around the layer, as through a decoder.
    """

    hf: Any
    use_type_ids: bool
    allows_padding: bool
    boundary: _ModuleCall
    skipped_calls: Sequence[_ModuleCall] = ()
    has_bypass: bool = False

    def encode(self, embeddings: Tensor, tokens: Tokens) -> Tensor:
        """Return the layer's hidden states, (tokens, width), from word embeddings, (tokens, embedding_dim)."""
        outputs = []

        def record_states(states: Tensor) -> Tensor:
            outputs.append(states)
            raise _LayerReached

        parts = []
        for group, rows in self._split_groups(tokens):
            with suppress(_LayerReached):
                self._call_model(embeddings[rows], group, record_states)
            parts.append(group.packing.unpad(outputs.pop()))
        return torch.cat(parts)

    def classify(self, hidden: Tensor, embeddings: Tensor, tokens: Tokens) -> Tensor:
        """Return logits, (texts, classes), from the layer's states `hidden`. Only a bypass reads `embeddings`."""
        logits = []
        for group, rows in self._split_groups(tokens):
            padded = group.packing.pad(hidden[rows]).clone()  # some models mask their hidden states in place
            substitution = Substitution(self.boundary.module, padded, offset=0)
            with ExitStack() as stack:
                for call in self.skipped_calls:
                    stack.enter_context(_skip_next_call(call))
                logits.append(self._call_model(embeddings[rows], group, substitution.apply)[0])
        return torch.cat(logits)

    def _split_groups(self, tokens: Tokens) -> Iterator[tuple[Tokens, slice]]:
        """Yield the texts of each model call, and their rows."""
        if self.allows_padding:
            yield tokens, slice(None)
            return
        first_text = 0
        for first_row, text_count, length in tokens.packing.equal_length_groups:
            group = tokens.select(torch.arange(first_text, first_text + text_count))
            yield group, slice(first_row, first_row + text_count * length)
            first_text += text_count

    def _call_model(self, embeddings: Tensor, tokens: Tokens, replace_states: Callable[[Tensor], Tensor]) -> Any:
        """Call the model with `replace_states` applied to the layer's output, shape (texts, length, width)."""
        call_count = 0

        def replace_output(_: nn.Module, __: Any, output: Any) -> Any:
            nonlocal call_count
            call_count += 1
            if call_count != self.boundary.index + 1:
                return output
            states = output if isinstance(output, Tensor) else output[0]
            states = _convert_layout(self.hf, replace_states(_convert_layout(self.hf, states)))
            return states if isinstance(output, Tensor) else (states, *output[1:])

        with self.boundary.module.register_forward_hook(replace_output):
            output = run_hf_forward(self.hf, embeddings, tokens, self.use_type_ids)
        require(
            call_count > self.boundary.index,
            f"{type(self.hf).__name__} did not run the selected layer: set its config's layerdrop to 0, and do not "
            "replace its modules after selecting a layer",
        )
        return output


def _convert_layout(hf: Any, states: Tensor) -> Tensor:
    """Convert between the layout of the model's layers and (texts, length, width), in either direction."""
    return states.transpose(0, 1) if reads_time_major_ids(hf) else states


@contextmanager
def _skip_next_call(call: _ModuleCall) -> Iterator[None]:
    """Make the next call of `call.module` return its hidden states unchanged. Nested uses skip successive calls."""
    module = call.module
    forward = module.forward
    has_own_forward = "forward" in vars(module)
    is_skipped = False

    def skip_once(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_skipped
        if is_skipped:
            return forward(*args, **kwargs)
        is_skipped = True
        states = args[0] if args else kwargs["hidden_states"]
        return states if call.output_count is None else (states, *[None] * (call.output_count - 1))

    module.forward = skip_once
    try:
        yield
    finally:
        if has_own_forward:
            module.forward = forward
        else:
            del module.forward


def find_forward_split(
    hf: Any, embeddings: Tensor, tokens: Tokens, use_type_ids: bool, allows_padding: bool, layer: int
) -> ForwardSplit:
    """Find the split of `hf` at `layer` that skips the most layers and reproduces its logits on a sample batch.

    Args:
        hf: A sequence classifier in eval mode.
        embeddings: The word embeddings of `tokens`, shape (tokens, embedding_dim).
        tokens: Texts of different lengths.
        use_type_ids: Whether the model reads token type ids.
        allows_padding: Whether padding on the right leaves its outputs unchanged.
        layer: From 1 to the number of layers.

    Raises:
        InputError: If the model has no such split.
    """
    refusal = f"the model family {hf.config.model_type!r} cannot be run from layer {layer}"
    first_text = tokens.select(torch.arange(1))
    trace = _Trace(hf, embeddings[: len(first_text.ids)], first_text, use_type_ids)
    layer_calls = trace.find_layer_calls()
    candidates = [call for call in [*layer_calls[layer - 1 : layer], *trace.calls] if trace.returns_layer(call, layer)]
    if not candidates:
        raise InputError(f"{refusal}: no module returns its hidden states as one vector for each token. Use layer 0")
    split = ForwardSplit(hf, use_type_ids, allows_padding, candidates[0])

    hidden = split.encode(embeddings, tokens)
    logits = split.classify(hidden, embeddings, tokens)
    perturbed = _add_noise(hidden)
    perturbed_logits = split.classify(perturbed, embeddings, tokens)
    require(
        match_reference(logits[:1], trace.logits) and not torch.equal(logits, perturbed_logits),
        f"{refusal}: its logits do not follow from that layer's hidden states. Use layer 0",
    )
    has_bypass = not match_reference(split.classify(perturbed, _add_noise(embeddings), tokens), perturbed_logits)
    split = replace(split, has_bypass=has_bypass)

    for first_index in (0, 1):  # T5's first layer also computes the position bias of the others
        faster_split = replace(split, skipped_calls=layer_calls[first_index:layer])
        # A layer with further inputs or outputs may fail in any way when it is skipped. It then runs.
        with suppress(Exception):
            if match_reference(faster_split.classify(perturbed, embeddings, tokens), perturbed_logits):
                return faster_split
    return split


def _add_noise(rows: Tensor) -> Tensor:
    noise = torch.randn(rows.shape, generator=torch.Generator().manual_seed(0))
    return rows + noise.to(rows) * rows.abs().mean()


class _Trace:
    """The module calls of a forward pass on one text, in the order in which they return."""

    def __init__(self, hf: Any, embeddings: Tensor, tokens: Tokens, use_type_ids: bool) -> None:
        self._hf = hf
        self._length = len(embeddings)
        self._outputs: dict[_ModuleCall, Tensor] = {}
        call_counts: Counter[nn.Module] = Counter()

        def record_call(module: nn.Module, _: Any, output: Any) -> None:
            is_sequence = isinstance(output, tuple | list) and len(output) > 0
            call = _ModuleCall(module, call_counts[module], len(output) if is_sequence else None)
            call_counts[module] += 1
            states = output[0] if is_sequence else output
            if isinstance(states, Tensor) and states.ndim == 3:
                self._outputs[call] = _convert_layout(hf, states)[:, : self._length].clone()

        with ExitStack() as stack:
            for module in hf.modules():
                stack.enter_context(module.register_forward_hook(record_call))
            output = run_hf_forward(hf, embeddings, tokens, use_type_ids, output_hidden_states=True)
        self.calls = list(self._outputs)
        self.logits = output[0]
        self._hidden_states = get_output_hidden_states(output)

    def returns_layer(self, call: _ModuleCall, layer: int) -> bool:
        """Whether `call` returned the hidden states of `layer`, with one vector for each token."""
        states = self._outputs[call]
        return states.shape[1] == self._length and torch.equal(states, self._hidden_states[layer][:, : self._length])

    def find_layer_calls(self) -> list[_ModuleCall]:
        """Return the call of each layer, or none if the layers are not the items of one `nn.ModuleList`."""
        for module_list in self._hf.modules():
            if not isinstance(module_list, nn.ModuleList):
                continue
            items = set(module_list)
            calls = [call for call in self.calls if call.module in items]
            if len(calls) == len(self._hidden_states) - 1 and any(
                map(self.returns_layer, calls, range(1, len(calls) + 1))
            ):
                return calls
        return []
