"""The peers: plain loops over a two-class Hugging Face model, on padded batches that are already on its device."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

import advlens

Batches = Sequence[tuple[Tensor, Any]]
"""Each batch's text indices and its encoding."""


def run_plain_attack(
    hf: Any, batch: Any, labels: Tensor, attack: advlens.PGD, weight_gradients: bool = False
) -> Tensor:
    """Return the last iterate of L∞ PGD, (texts, max_length, dim), by the same steps as advlens takes."""
    embedding = hf.get_input_embeddings()
    radius = attack.compute_radius(embedding.weight.detach())
    is_editable = ~batch["special_tokens_mask"].bool()[..., None]
    clean = embedding(batch["input_ids"]).detach()
    delta = torch.zeros_like(clean, dtype=torch.float32)
    for step in range(attack.steps):
        inputs = (clean + delta.requires_grad_()).to(clean.dtype)
        logits = hf(inputs_embeds=inputs, attention_mask=batch["attention_mask"]).logits
        loss = (logits.gather(1, 1 - labels[:, None]) - logits.gather(1, labels[:, None])).sum()
        loss.backward(inputs=None if weight_gradients else [delta])
        step_size = radius * (1 - step / attack.steps)
        delta = torch.addcmul(delta.detach(), delta.grad.sign(), step_size * is_editable).clamp_(-radius, radius)
    return delta


def fit_plain_subspace(hf: Any, batches: Batches, labels: Tensor, attack: advlens.PGD) -> Tensor:
    """Return the basis of the perturbations, (dim, dim), strongest direction first, from their Gram matrix."""
    gram = 0
    for indices, batch in batches:
        delta = run_plain_attack(hf, batch, labels[indices], attack).flatten(0, 1).double()
        gram = gram + delta.T @ delta
    return torch.linalg.eigh(gram).eigenvectors.T.flip(0).float().cpu()


@torch.inference_mode()
def score_plainly(hf: Any, batches: Batches) -> Tensor:
    """Return the logits in the order of `batches`."""
    logits = [hf(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"]).logits for _, batch in batches]
    return torch.cat(logits).float().cpu()


def measure_plain_robust_accuracy(hf: Any, batches: Batches, labels: Tensor, attack: advlens.PGD) -> float:
    """Return the accuracy at the attack's last iterate."""
    is_correct = []
    for indices, batch in batches:
        clean = hf.get_input_embeddings()(batch["input_ids"])
        inputs = (clean + run_plain_attack(hf, batch, labels[indices], attack)).to(clean.dtype)
        logits = hf(inputs_embeds=inputs, attention_mask=batch["attention_mask"]).logits
        is_correct.append(logits.argmax(1) == labels[indices])
    return float(torch.cat(is_correct).float().mean())


def train_plain_epoch(
    hf: Any, batches: Batches, labels: Tensor, learning_rate: float, attack: advlens.PGD | None, dtype: torch.dtype
) -> None:
    """Train under autocast to `dtype`, with fused AdamW and clipping. An attack gives half of the loss."""
    optimizer = torch.optim.AdamW(hf.parameters(), learning_rate, weight_decay=0.01, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, int(0.06 * len(batches)), len(batches))
    for batch_index in torch.randperm(len(batches)).tolist():
        indices, batch = batches[batch_index]
        batch_labels = labels[indices]
        with torch.autocast(hf.device.type, dtype, enabled=dtype != torch.float32):
            inputs = [hf.get_input_embeddings()(batch["input_ids"])]
            if attack is not None:
                inputs.append(inputs[0] + run_plain_attack(hf.eval(), batch, batch_labels, attack))
            if not hf.training:
                hf.train()
            loss = 0
            for embeddings in inputs:
                output = hf(inputs_embeds=embeddings, attention_mask=batch["attention_mask"], labels=batch_labels)
                loss = loss + output.loss / len(inputs)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(hf.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


@torch.inference_mode()
def count_plain_word_queries(
    hf: Any, tokenizer: Any, text: str, label: int, lexicon: dict[str, list[str]], max_queries: int
) -> int:
    """Rank one text's words by deletion, replace them greedily, and return the number of texts scored."""
    query_count = 0

    def score(versions: list[list[str]]) -> Tensor:
        nonlocal query_count
        query_count += len(versions)
        texts = [" ".join(version) for version in versions]
        batch = tokenizer(texts, padding=True, truncation=True, return_tensors="np")
        inputs = {name: torch.from_numpy(batch[name]).to(hf.device) for name in ("input_ids", "attention_mask")}
        return hf(**inputs).logits.float().softmax(1)[:, label].cpu()

    words = text.split()
    positions = [position for position, word in enumerate(words) if word.lower() in lexicon]
    probability = float(score([words]))
    if not positions:
        return query_count
    ranking = score([words[:position] + words[position + 1 :] for position in positions]).argsort()
    for index in ranking.tolist():
        if probability < 0.5 or query_count >= max_queries:
            break
        position = positions[index]
        versions = [[*words[:position], word, *words[position + 1 :]] for word in lexicon[words[position].lower()]]
        lowest, best_index = score(versions).min(0)
        if lowest < probability:
            probability = float(lowest)
            words = versions[int(best_index)]
    return query_count
