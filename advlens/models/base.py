"""What every model wrapper shares: tokenising, embedding, batching, precision and freezing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from advlens.backends.precision import ComputeDtype, keep_in_float32, resolve_compute_dtype
from advlens.data.tokens import Tokens
from advlens.distributed import map_all_shards
from advlens.errors import require
from advlens.models.families import get_padding_side
from advlens.models.hf_forward import compute_hf_hidden_states, get_output_hidden_states, run_hf_forward
from advlens.models.input_embeddings import embed_token_ids, get_embedding_matrix
from advlens.models.loading import ModelName, get_default_device, load_pretrained, silence_transformers
from advlens.models.memory import BatchSplitter, estimate_token_capacity, get_default_batch_tokens
from advlens.models.packed_encoder import PackedEncoder, create_packed_encoder, disable_autocast
from advlens.models.padding import split_by_length
from advlens.models.reference import create_sample_texts
from advlens.models.tokenizer import create_tokenizer
from advlens.text.segments import Text

_NEAREST_TOKEN_CHUNK_SIZE = 256


class TextModel(nn.Module):
    """A Hugging Face model and its tokenizer.

    Attributes:
        hf: The Hugging Face model.
        encoder: Its packed encoder, if it has one.
        batch_tokens: Tokens per model call in attacks and probes. None picks a size for the device.
        compute_dtype: The dtype of matrix products in attacks and probes.
        allows_padding: False if padding would change the model's outputs.
        input_layer: The layer whose hidden states `embed` returns: 0, unless the model comes from `split_at_layer`.
    """

    encoder: PackedEncoder | None = None
    input_layer = 0

    def __init__(self, hf: Any, tokenizer: Any, max_length: int | None = None) -> None:
        super().__init__()
        self.hf: Any = hf
        self.batch_tokens: int | None = None
        self.compute_dtype: ComputeDtype = "auto"
        self.tokenizer = create_tokenizer(hf, tokenizer, max_length)
        self.training = hf.training
        self.allows_padding = get_padding_side(hf) is not None
        self._is_frozen = False
        self._splitters: dict[tuple[torch.device, torch.dtype], BatchSplitter] = {}

    @property
    def table(self) -> Tensor:
        """The word embeddings, shape (vocab_size, embedding_dim)."""
        return get_embedding_matrix(self.hf)

    @property
    def device(self) -> torch.device:
        return next(self.hf.parameters()).device

    @property
    def weight_dtype(self) -> torch.dtype:
        return next(self.hf.parameters()).dtype

    def tokenize(self, texts: Sequence[Text] | Tokens) -> Tokens:
        """Return `texts` as tokens on the CPU. Tokens are returned as they are."""
        return texts if isinstance(texts, Tokens) else self.tokenizer(texts)

    def embed(self, tokens: Tokens) -> Tensor:
        """Return word embeddings before positions and normalisation, (tokens, embedding_dim), in float32 or wider."""
        embeddings = embed_token_ids(self.hf, tokens.ids)
        return embeddings.to(torch.promote_types(embeddings.dtype, torch.float32))

    @cached_property
    def layer_count(self) -> int:
        """The number of layers, of the encoder in an encoder-decoder. It is 0 for a model without hidden states."""
        if self.encoder is not None:
            return self.encoder.layer_count
        tokens = self.tokenize(create_sample_texts(self.tokenizer)[:1]).to(self.device)
        with self.isolate_check():
            embeddings = embed_token_ids(self.hf, tokens.ids)
            output = run_hf_forward(self.hf, embeddings, tokens, self.tokenizer.use_type_ids, output_hidden_states=True)
        return max(0, len(get_output_hidden_states(output)) - 1)

    def require_layer(self, option: str, layer: int) -> None:
        """Raise `InputError`, naming `option`, unless `layer` is 0 or the number of one of the model's layers."""
        is_integer = isinstance(layer, Integral) and not isinstance(layer, bool)
        if is_integer and layer == 0:
            return
        choices = f"the layers 1 to {self.layer_count}" if self.layer_count else "no hidden layers"
        require(
            is_integer and 0 < layer <= self.layer_count,
            f"{option} is {layer!r}, but the model has {choices} (0 selects the word embeddings)",
        )

    def encode_layers(self, embeddings: Tensor, tokens: Tokens, layers: Sequence[int] | None = None) -> list[Tensor]:
        """Compute the hidden states of one batch in one differentiable pass.

        Layer 0 is `embeddings` itself, before positions and normalisation. Layer L from 1 is `hidden_states[L]` of
        transformers: the output of layer L, which for the last layer includes the model's final normalisation.

        Args:
            embeddings: Word embeddings, perturbed or not, shape (tokens, embedding_dim).
            tokens: The batch, on the model's device.
            layers: Numbers from 0 to `layer_count`. The default is all of them.

        Returns:
            For each of `layers`, float32 rows of shape (tokens, width), special tokens included.
        """
        layers = range(self.layer_count + 1) if layers is None else layers
        for layer in layers:
            self.require_layer("layer", layer)
        hidden_layers = set(layers) - {0}
        states = {0: embeddings}
        if hidden_layers:
            with self._select_precision():
                states |= self._encode_hidden_layers(embeddings.to(self.weight_dtype), tokens, hidden_layers)
        return [states[layer].float() for layer in layers]

    def _encode_hidden_layers(self, embeddings: Tensor, tokens: Tokens, layers: set[int]) -> dict[int, Tensor]:
        if self.encoder is not None and self.encoder.is_usable():
            return self.encoder.encode_layers(embeddings, tokens, layers)
        use_type_ids = self.tokenizer.use_type_ids
        parts = []
        for rows, part in self._split_by_length(embeddings, tokens):
            parts.append(compute_hf_hidden_states(self.hf, rows, part, use_type_ids, layers, self.allows_padding))
        states = {}
        for layer in layers:
            states[layer] = torch.cat([part_states[layer] for part_states in parts])
        return states

    def _split_by_length(self, embeddings: Tensor, tokens: Tokens) -> list[tuple[Tensor, Tokens]]:
        """Return the parts of a batch for the model's own `forward`. A GPU or a training step gets it whole."""
        if not (self._is_frozen and embeddings.is_cpu):
            return [(embeddings, tokens)]
        return split_by_length(embeddings, tokens, self._get_hidden_size() or embeddings.shape[1])

    def _get_hidden_size(self) -> int:
        """Return the config's `hidden_size`, or 0 if it has none."""
        return getattr(self.hf.config.get_text_config(), "hidden_size", 0)

    def compute_hidden_states(self, texts: Sequence[Text] | Tokens, layer: int) -> Tensor:
        """Compute one layer's hidden states of any number of texts.

        Args:
            texts: Strings, pairs of strings, or tokens.
            layer: 0 for the word embeddings, or the number of a layer, as in `encode_layers`.

        Returns:
            Float32 rows on the CPU, shape (tokens, width), in the order of `texts` and with their special tokens.
            `tokenize(texts).packing` has each text's range.
        """
        return self.compute_all_hidden_states(texts, [layer])[0]

    def compute_all_hidden_states(
        self,
        texts: Sequence[Text] | Tokens,
        layers: Sequence[int] | None = None,
        deltas: Sequence[Tensor] | None = None,
    ) -> list[Tensor]:
        """Return `compute_hidden_states` for each of `layers`, by default 0 to `layer_count`, from one pass.

        `deltas`, one tensor of shape (tokens, embedding_dim) for each of `texts`, are added to the word embeddings.
        """
        require(not getattr(deltas, "layer", 0), "deltas must perturb the word embeddings, not a hidden layer")
        tokens = self.tokenize(texts)
        states: list[Tensor] = []

        def encode_slice(indices: Tensor, part: Tokens, part_indices: Tensor) -> list[Tensor]:
            embeddings = embed_token_ids(self.hf, part.ids)
            if deltas is not None:
                part_deltas = [deltas[index] for index in indices[part_indices].tolist()]
                embeddings = embeddings + torch.cat(part_deltas).to(self.device)
            return [rows.cpu() for rows in self.encode_layers(embeddings, part, layers)]

        # Every process computes all batches: hidden states are too large to exchange, or to store for resuming.
        with self.frozen(), self.cache_weights():
            for indices in self.split_batches(tokens):
                slices = self.map_within_memory(partial(encode_slice, indices), tokens.select(indices))
                states = states or [rows.new_empty(len(tokens.ids), rows.shape[1]) for rows in slices[0]]
                _, token_indices = tokens.packing.select(indices)
                for layer_states, parts in zip(states, zip(*slices, strict=True), strict=True):
                    layer_states[token_indices] = torch.cat(parts)
        return states

    def word_vectors(self, words: Sequence[str]) -> dict[str, Tensor]:
        """Return the mean embedding of each word's tokens, on the CPU. Words with an unknown token are left out."""
        token_ids: list[int] = []
        offsets = {}
        for word, ids in zip(words, self.tokenizer.encode_words(words), strict=True):
            if ids and word not in offsets:
                offsets[word] = slice(len(token_ids), len(token_ids) + len(ids))
                token_ids += ids
        embeddings = self.table[token_ids].float().cpu()
        return {word: embeddings[rows].mean(0) for word, rows in offsets.items()}

    def find_nearest_tokens(self, embeddings: Tensor) -> Tensor:
        """Return the id of the vocabulary row nearest (L2) to each of `embeddings`, shape (rows, embedding_dim)."""
        embedding_matrix = self.table.float()
        offsets = embedding_matrix.norm(dim=1).square() / -2  # `square` first would copy the matrix
        nearest_ids = []
        for chunk in embeddings.detach().float().split(_NEAREST_TOKEN_CHUNK_SIZE):
            nearest_ids.append(torch.addmm(offsets, chunk, embedding_matrix.mT).argmax(1))
        return torch.cat(nearest_ids)

    def get_compute_dtype(self) -> torch.dtype:
        """Return the dtype that `compute_dtype` selects for this model on its device."""
        if self.weight_dtype != torch.float32:
            return self.weight_dtype
        fits_float16 = self.encoder is not None and self.encoder.architecture.fits_float16
        return resolve_compute_dtype(self.compute_dtype, self.device, self._get_hidden_size(), fits_float16)

    @contextmanager
    def use_compute_dtype(self, compute_dtype: ComputeDtype) -> Iterator[None]:
        """Set `compute_dtype` within this block."""
        previous = self.compute_dtype
        self.compute_dtype = compute_dtype
        try:
            yield
        finally:
            self.compute_dtype = previous

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """Run matrix products in the compute dtype, except those of the output layer. Wrap only forward passes."""
        device_type = self.device.type
        dtype = self.get_compute_dtype()
        is_reduced = dtype != self.weight_dtype
        with ExitStack() as stack:
            if torch.amp.is_autocast_available(device_type):
                autocast_dtype = dtype if is_reduced else None
                # With its cache, autocast would hand frozen copies of the weights to the next training step.
                stack.enter_context(torch.autocast(device_type, autocast_dtype, is_reduced, cache_enabled=False))
            if is_reduced and self.encoder is None and (output_layer := self._find_output_layer()) is not None:
                stack.enter_context(keep_in_float32(output_layer))
            yield

    def _select_precision(self) -> AbstractContextManager[None]:
        """Use the compute dtype if the model is frozen, and otherwise that of the enclosing autocast."""
        return self.autocast() if self._is_frozen else nullcontext()

    @contextmanager
    def isolate_check(self) -> Iterator[None]:
        """Run a check of the model in its weights' dtype, without gradients, log messages or random draws."""
        devices = [] if self.device.type == "cpu" else [self.device]
        with (
            self.frozen(),
            disable_autocast(self.device),
            torch.no_grad(),
            torch.random.fork_rng(devices, device_type=self.device.type),
            silence_transformers(),
        ):
            yield

    def _find_output_layer(self) -> nn.Linear | None:
        if self.hf.base_model is self.hf:
            return None
        for child in reversed(list(self.hf.children())):
            if child is not self.hf.base_model:
                linears = [module for module in child.modules() if isinstance(module, nn.Linear)]
                if linears:
                    return linears[-1]
        return None

    def cache_weights(self) -> AbstractContextManager[None]:
        """Convert the weights to the compute dtype once for a block in which they are frozen and do not change."""
        return nullcontext() if self.encoder is None else self.encoder.cache_weights()

    def get_batch_tokens(self) -> int:
        return self.batch_tokens or get_default_batch_tokens(self.device)

    def split_batches(self, tokens: Tokens) -> list[Tensor]:
        """Return the indices of batches of texts of similar length. They are the same in every process."""
        return tokens.packing.split_batches(self.get_batch_tokens())

    def map_within_memory[Output](self, function: Callable[[Tokens, Tensor], Output], batch: Tokens) -> list[Output]:
        """Apply `function` to as few consecutive slices of `batch` as fit in device memory.

        Args:
            function: Takes a slice on the model's device and its CPU indices in `batch`. After running out of memory
                it is called again on smaller slices, so it must have no side effect.
            batch: One of `split_batches`.
        """
        device = self.device
        key = (device, self.get_compute_dtype())
        if key not in self._splitters:
            capacity = None if self.batch_tokens else estimate_token_capacity(self.hf.config, *key)
            self._splitters[key] = BatchSplitter(capacity)
        return self._splitters[key].map_slices(lambda part, indices: function(part.to(device), indices), batch)

    def map_batches(self, function: Callable[[Tokens, Tensor], Tensor], tokens: Tokens, description: str) -> Tensor:
        """Apply `function` to all texts in batches, with frozen weights, shared among the processes of a sharded job.

        Args:
            function: Takes a batch on the model's device and its CPU indices in `tokens`, and returns one row per text.
            tokens: Any number of texts.
            description: Labels the progress bar.

        Returns:
            The rows on the CPU, in the order of `tokens`.
        """

        def process_batch(indices: Tensor) -> Tensor:
            outputs = self.map_within_memory(lambda part, rows: function(part, indices[rows]), tokens.select(indices))
            return torch.cat(outputs).cpu()

        batches = self.split_batches(tokens)
        with self.frozen(), self.cache_weights():
            outputs = map_all_shards(process_batch, batches, description)
            return torch.cat(outputs)[torch.cat(batches).argsort()]

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Use eval mode, the compute dtype and no weight gradients in this block. Inputs can still get gradients."""
        if self._is_frozen:
            yield
            return
        training_modules = [module for module in self.modules() if module.training]
        trainable_weights = [weight for weight in self.parameters() if weight.requires_grad]

        def set_frozen(is_frozen: bool) -> None:
            self._is_frozen = is_frozen
            for module in training_modules:
                object.__setattr__(module, "training", not is_frozen)  # skips nn.Module's slow attribute checks
            for weight in trainable_weights:
                weight.requires_grad_(not is_frozen)

        # A training step's autocast must not reach the arithmetic on perturbations and projections.
        with torch.inference_mode(False), disable_autocast(self.device):
            set_frozen(True)
            try:
                yield
            finally:
                set_frozen(False)

    def compute_fingerprint(self) -> list[float]:
        """Return a cheap summary of the weights that changes when they do."""
        sums = [weight.detach().sum(dtype=torch.float32) for weight in self.parameters()]
        return torch.stack(sums).nan_to_num().tolist()


def load_base_model(
    name: ModelName, max_length: int | None = None, *, device: str | torch.device | None = None
) -> TextModel:
    """Load a model without its head, for its word embeddings and hidden states.

    Args:
        name: A Hub id, a `save_pretrained` directory or a run directory.
        max_length: Tokens per text. The default is the most that the model takes.
        device: The default is CUDA where there is one.
    """
    loaded = load_pretrained("AutoModel", name)
    model = TextModel(loaded.model, loaded.tokenizer, max_length)
    model.encoder = create_packed_encoder(loaded.model)
    return model.to(device or get_default_device())
