"""Tables and a figure of the traced attacks on one prompt."""

from __future__ import annotations

__lazy_modules__ = ["matplotlib", "matplotlib.figure"]

from collections.abc import Mapping
from typing import Any

import matplotlib as mpl
import pandas as pd
import torch
from matplotlib.figure import Figure

from advlens.decoders.flips import FlipResult
from advlens.decoders.prompts import PromptBatch
from advlens.decoders.victims import TableVictim
from advlens.plotting import STYLE

_TOP_TOKEN_COUNT = 3
_ABSENT_TOKEN_COUNT = 10
_MAX_HEATMAP_TOKENS = 40


def build_trajectory_table(prompt: PromptBatch, result: FlipResult) -> pd.DataFrame:
    """Return one row per iterate. `nearest_token` follows the token with the largest final perturbation."""
    model = result.victim.model
    token_index = int(result.iterates[-1].token_deltas.norm(dim=1).argmax())
    token_deltas = torch.stack([iterate.token_deltas[token_index] for iterate in result.iterates])
    nearest_ids = model.find_nearest_tokens(result.victim.clean_embeddings[token_index] + token_deltas).tolist()

    records = []
    for step, iterate in enumerate(result.iterates):
        probabilities = iterate.logits.softmax(0).cpu()
        record: dict[str, Any] = {"step": step}
        for rank, token_id in enumerate(probabilities.topk(_TOP_TOKEN_COUNT).indices, 1):
            record[f"top_{rank}"] = model.decode_token(token_id)
            record[f"p_{rank}"] = float(probabilities[token_id])
        record["p_answer"] = float(probabilities[prompt.answer_ids[0]])
        record["p_target"] = float(probabilities[prompt.target_ids[0]])
        record["cosine"] = float(result.compute_minimum_cosines(iterate.token_deltas)[0])
        record["nearest_token"] = model.decode_token(nearest_ids[step])
        records.append(record)
    return pd.DataFrame(records)


def build_movement_table(result: FlipResult) -> pd.DataFrame:
    """Return one row per token, with the norm of its perturbation relative to the norm of its embedding."""
    victim = result.victim
    delta_norms = victim.compute_token_deltas(result.best.delta).norm(dim=1)
    relative_norms = delta_norms / victim.clean_embeddings.norm(dim=1).clamp_min(1e-12)
    tokens = [victim.model.decode_token(token_id) for token_id in victim.tokens.ids.tolist()]
    return pd.DataFrame({"position": range(len(tokens)), "token": tokens, "moved": relative_norms.cpu().numpy()})


def draw_movement_heatmap(movement_tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Draw one row for each labelled table of `build_movement_table`, over the last tokens of the prompt."""
    tables = [table.tail(_MAX_HEATMAP_TOKENS) for table in movement_tables.values()]
    token_labels = [repr(token)[1:-1].strip() for token in tables[0].token]
    with mpl.rc_context(STYLE | {"axes.grid": False}):
        figure = Figure(figsize=(4.5 + 0.33 * len(token_labels), 1.4 + 0.3 * len(tables)), layout="constrained")
        axes = figure.subplots()
        image = axes.imshow([table.moved for table in tables], cmap="Blues", vmin=0, aspect="auto")
        axes.set_xticks(range(len(token_labels)), token_labels, rotation=60, ha="right", parse_math=False)
        axes.set_yticks(range(len(tables)), list(movement_tables))
        figure.colorbar(image, label="relative norm")
    return figure


def build_perturbed_rows_table(result: FlipResult) -> pd.DataFrame:
    """For table mode, list the absent tokens with the largest perturbations and then the tokens of the prompt.

    The gradient norms are those of the first step, through the embedding lookup and through the output layer.
    """
    victim = result.victim
    assert isinstance(victim, TableVictim)
    model = victim.model
    input_delta = torch.zeros_like(victim.inputs, requires_grad=True)
    output_delta = torch.zeros_like(victim.inputs, requires_grad=True)
    with model.frozen(), torch.enable_grad():
        loss = result.objective.compute_loss(victim.compute_logits(input_delta, output_delta)).sum()
        input_gradient, output_gradient = torch.autograd.grad(loss, [input_delta, output_delta], materialize_grads=True)

    def compute_row_norms(values: torch.Tensor) -> torch.Tensor:
        return values.view(victim.embedding_count, -1).norm(dim=1)

    delta_norms = compute_row_norms(result.best.delta)
    in_prompt = torch.isin(victim.perturbed_ids, victim.tokens.ids.long())
    absent_norms, absent_indices = (delta_norms * ~in_prompt).topk(min(_ABSENT_TOKEN_COUNT, len(delta_norms)))
    indices = torch.cat([absent_indices[absent_norms > 0], in_prompt.nonzero()[:, 0]])
    token_ids = victim.perturbed_ids[indices]
    return pd.DataFrame(
        {
            "token": [model.decode_token(token_id) for token_id in token_ids.tolist()],
            "in_prompt": in_prompt[indices].tolist(),
            "moved": (delta_norms[indices] / model.table[token_ids].float().norm(dim=1)).tolist(),
            "input_gradient": compute_row_norms(input_gradient)[indices].tolist(),
            "output_gradient": compute_row_norms(output_gradient)[indices].tolist(),
        }
    )
