"""Time PGD at the word embeddings and at a hidden layer, beside two Hugging Face loops at that layer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from jsonargparse import auto_cli
from torch import Tensor

import advlens
from benchmarks.timing import encode_batches, load_labelled_texts, measure_seconds, print_table

Forward = Callable[[Tensor], Tensor]
"""From a perturbation of the layer's output, (texts, max_length, width), to logits."""


def create_hook_forward(hf: Any, batch: Any, layer: int) -> Forward:
    """The usual way: the whole model runs in each step, and a forward hook adds the perturbation."""

    def forward(delta: Tensor) -> Tensor:
        with hf.base_model.encoder.layer[layer - 1].register_forward_hook(lambda _, __, output: output + delta):
            return hf(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"]).logits

    return forward


def create_sliced_forward(hf: Any, batch: Any, layer: int) -> Forward:
    """Code for BERT alone: the layers below run once, and those above are called directly."""
    bert = hf.base_model
    mask = batch["attention_mask"].bool()[:, None, None]
    clean = bert.embeddings(batch["input_ids"])
    for block in bert.encoder.layer[:layer]:
        clean = block(clean, mask)

    def forward(delta: Tensor) -> Tensor:
        hidden = clean + delta
        for block in bert.encoder.layer[layer:]:
            hidden = block(hidden, mask)
        return hf.classifier(bert.pooler(hidden))

    return forward


def run_plain_attack(forward: Forward, shape: tuple[int, ...], labels: Tensor, radius: float, steps: int) -> Tensor:
    """Return each text's lowest margin under the steps that `advlens.PGD` takes."""
    delta = torch.zeros(shape, device=labels.device)
    margins = []
    for step in range(steps + 1):
        logits = forward(delta.requires_grad_(step < steps))
        margins.append((logits.gather(1, labels[:, None]) - logits.gather(1, 1 - labels[:, None]))[:, 0])
        if step < steps:
            (gradient,) = torch.autograd.grad(margins[-1].sum(), delta)
            delta = (delta.detach() - radius * (1 - step / steps) * gradient.sign()).clamp_(-radius, radius)
    return torch.stack(margins).detach().amin(0)


def main(
    name: str = "google-bert/bert-base-uncased",
    source: str = "demo",
    texts: int = 8,
    max_length: int = 128,
    layer: int | None = None,
) -> None:
    """Attack in float32 with 10 steps at relative ε = 0.05. Equal mean margins show that the attacks are the same.

    Args:
        name: A BERT model. A missing head is random, which does not change the time.
        source: A dataset with two classes.
        texts: The number of texts.
        max_length: Tokens per text.
        layer: The attacked layer. The default is the last but one.
    """
    torch.manual_seed(0)
    model = advlens.Classifier.load(name, max_length, classes=2, compute_dtype="float32").requires_grad_(False)
    layer = layer or model.layer_count - 1
    reviews, labels = load_labelled_texts(source, texts)
    attack = advlens.PGD()
    upper_model = advlens.split_at_layer(model, layer, reviews)
    radius = float(attack.compute_radius(upper_model.table))

    def run_advlens(attacked_layer: int) -> Tensor:
        return advlens.run_attack(model, reviews, labels, attack, layer=attacked_layer).margins

    def run_peer(create_forward: Callable[[Any, Any, int], Forward]) -> Tensor:
        margins = []
        for indices, batch in encode_batches(model, reviews, model.split_batches(model.tokenize(reviews))):
            shape = (*batch["input_ids"].shape, upper_model.table.shape[1])
            batch_labels = torch.tensor(labels)[indices].to(model.device)
            forward = create_forward(model.hf, batch, layer)
            margins.append(run_plain_attack(forward, shape, batch_labels, radius, attack.steps))
        return torch.cat(margins)

    jobs = {
        "advlens, word embeddings": partial(run_advlens, 0),
        f"advlens, layer {layer}": partial(run_advlens, layer),
        f"Hugging Face with a hook, layer {layer}": partial(run_peer, create_hook_forward),
        f"Hugging Face sliced by hand, layer {layer}": partial(run_peer, create_sliced_forward),
    }
    records = []
    for job_name, job in jobs.items():
        seconds, margins = measure_seconds(job)
        records.append({"attack": job_name, "seconds": seconds, "mean margin": float(margins.mean())})
    print_table(records)


if __name__ == "__main__":
    auto_cli(main)
