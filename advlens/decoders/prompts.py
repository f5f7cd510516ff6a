"""Prompts with an answer token and a target token: reading and tokenising them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from advlens.data.examples import Examples
from advlens.data.tokens import Tokens
from advlens.decoders.spacing import needs_space
from advlens.errors import require
from advlens.io.files import FilePath, get_file_format, open_text
from advlens.io.tables import normalize_column_name, read_table
from advlens.models.causal import LanguageModel

_COLUMNS = ["prompt", "answer", "target"]
_EXCERPT_LENGTH = 30  # characters of a prompt in an error message


@dataclass(frozen=True)
class Prompt:
    """A text to continue.

    Args:
        text: The prompt. Trailing spaces are removed, because they belong to the next token.
        answer: The correct next token. The default is the model's top token.
        target: The token that targeted attacks aim for. The default is the most probable token other than `answer`.
    """

    text: str
    answer: str | None = None
    target: str | None = None


@dataclass(frozen=True, eq=False)
class PromptBatch:
    """Tokenised prompts, on the CPU. The labels of `examples` are the token ids of the answers."""

    examples: Examples
    target_ids: Tensor  # (prompts,)
    predicted_ids: Tensor  # (prompts,) the model's top token without an attack

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, indices: Tensor) -> PromptBatch:
        return PromptBatch(self.examples[indices], self.target_ids[indices], self.predicted_ids[indices])

    @property
    def tokens(self) -> Tokens:
        return self.examples.tokens

    @property
    def answer_ids(self) -> Tensor:
        return self.examples.labels

    @property
    def is_correct(self) -> Tensor:
        """Whether the model predicts each prompt's answer, shape (prompts,)."""
        return self.predicted_ids == self.answer_ids

    def select_correct(self) -> PromptBatch:
        """Return the prompts whose answer the model predicts."""
        return self[self.is_correct.nonzero()[:, 0]]


def read_prompts(path: FilePath) -> list[Prompt]:
    """Read a `.txt` file with one prompt per line, or a table with `prompt` and optionally `answer` and `target`."""
    if get_file_format(path) == ".txt":
        with open_text(path) as stream:
            prompts = [Prompt(line.strip()) for line in stream if line.strip()]
        require(prompts, f"{path} is empty")
        return prompts

    table = read_table(path, _COLUMNS).rename(columns=normalize_column_name)
    require("prompt" in table, f"{path} needs a column `prompt`; it has {list(table)}")
    for expected_column in ("answer", "target"):
        for column in table.columns:
            require(
                expected_column in table or expected_column not in column,
                f"{path} has a column {column!r} but none named {expected_column!r}: rename or remove it",
            )
    cells = table.reindex(columns=_COLUMNS).astype(object).fillna("").map(str)
    prompts = []
    for line_number, text, answer, target in cells.itertuples():
        require(text.strip(), f"{path}, line {line_number}: the prompt is empty")
        require(text != "```", f"{path}, line {line_number}: remove the Markdown code fence around the table")
        prompts.append(Prompt(text, answer.rstrip(" ") or None, target.rstrip(" ") or None))
    return prompts


def encode_prompts(model: LanguageModel, prompts: Sequence[Prompt]) -> PromptBatch:
    """Tokenise `prompts`, and fill in their default answers and targets from the predictions of `model`."""
    texts = [prompt.text.rstrip(" ") for prompt in prompts]
    require(all(texts), "a prompt is empty")
    tokens = model.tokenize(texts)
    max_length = model.tokenizer.max_length
    longest_text = texts[int(tokens.packing.lengths.argmax())]
    require(
        tokens.packing.max_length < max_length,
        f"the prompt {longest_text[:_EXCERPT_LENGTH]!r}… has {max_length} tokens or more: shorten it",
    )

    specified_ids = []
    for text, prompt in zip(texts, prompts, strict=True):
        answer_id = _encode_next_token(model, text, prompt.answer)
        target_id = _encode_next_token(model, text, prompt.target)
        require(
            answer_id is None or answer_id != target_id,
            f"the answer and the target are the same token, {prompt.answer!r}, after {text[-_EXCERPT_LENGTH:]!r}",
        )
        specified_ids.append((answer_id, target_id))

    top_ids = _predict_top_two(model, tokens)
    answer_ids = []
    target_ids = []
    for (answer_id, target_id), (first_id, second_id) in zip(specified_ids, top_ids.tolist(), strict=True):
        if answer_id is None:
            answer_id = first_id
        if target_id is None:
            target_id = second_id if answer_id == first_id else first_id
        answer_ids.append(answer_id)
        target_ids.append(target_id)
    examples = Examples(list(texts), torch.tensor(answer_ids), tokens, torch.arange(len(texts)))
    return PromptBatch(examples, torch.tensor(target_ids), top_ids[:, 0])


def _predict_top_two(model: LanguageModel, tokens: Tokens) -> Tensor:
    """Return the ids of each prompt's two most probable next tokens, shape (prompts, 2)."""

    def predict_batch(batch: Tokens, _: Tensor) -> Tensor:
        top_logits, top_ids = model(model.embed(batch), batch).topk(2)
        require(
            top_logits.isfinite().all(),
            f"the model's logits are not finite in {model.get_compute_dtype()}: check its weights and compute_dtype",
        )
        return top_ids

    return model.map_batches(predict_batch, tokens, "Scoring")


def _encode_next_token(model: LanguageModel, text: str, word: str | None) -> int | None:
    """Return the id of the one token by which `word` continues `text`. A missing space between them is inserted."""
    if not word:
        return None
    if needs_space(text, word):
        word = " " + word
    text_ids = model.tokenizer.backend.encode(text, add_special_tokens=False).ids
    continued_ids = model.tokenizer.backend.encode(text + word, add_special_tokens=False).ids
    added_ids = continued_ids[len(text_ids) :]
    added_tokens = [model.decode_token(token_id) for token_id in added_ids]
    require(
        continued_ids[: len(text_ids)] == text_ids and len(added_ids) == 1,
        f"{word!r} is not one token after {text[-_EXCERPT_LENGTH:]!r}, but {added_tokens}: "
        "choose a word of one token, or its first token",
    )
    return added_ids[0]
