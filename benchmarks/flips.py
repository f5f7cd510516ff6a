"""Last-token attacks on a decoder, compared with a plain loop over single prompts."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers
from jsonargparse import auto_cli
from torch import Tensor

from advlens.backends.precision import ComputeDtype
from advlens.data.tokens import Tokens
from advlens.decoders.flips import NextTokenAttack
from advlens.decoders.indirect_objects import generate_prompts
from advlens.decoders.prompts import PromptBatch, encode_prompts
from advlens.models.causal import LanguageModel
from benchmarks.timing import measure_seconds, print_table


class FlipOutcome(NamedTuple):
    step_count: int
    top_token_id: int


def flip_prompt_plainly(hf: Any, token_ids: Tensor, answer_id: int, step_norm: float, max_steps: int) -> FlipOutcome:
    """Perturb one prompt's last token until the top token is not the answer, using only transformers.

    Args:
        hf: A Hugging Face causal language model, on any device and in any dtype. The perturbation is float32.
        token_ids: The prompt, shape (tokens,), on the device of `hf`.
        answer_id: The token to move away from.
        step_norm: The L2 norm of each step, in absolute embedding units.
        max_steps: The attack stops after this many steps.
    """
    embeddings = hf.get_input_embeddings()(token_ids).detach()
    last_embedding = embeddings[-1:].to(torch.float32, copy=True)
    for step_count in range(max_steps + 1):
        last_embedding.requires_grad_()
        inputs = torch.cat([embeddings[:-1], last_embedding.to(embeddings.dtype)])
        logits = hf(inputs_embeds=inputs[None], use_cache=False).logits[0, -1].float()
        top_token_id = int(logits.argmax())
        if top_token_id != answer_id or step_count == max_steps:
            break
        other_logits = torch.cat([logits[:answer_id], logits[answer_id + 1 :]])
        (gradient,) = torch.autograd.grad(other_logits.logsumexp(0) - logits[answer_id], last_embedding)
        last_embedding = last_embedding.detach() + step_norm * gradient / gradient.norm()
    return FlipOutcome(step_count, top_token_id)


def flip_plainly(hf: Any, attack: NextTokenAttack, prompts: PromptBatch) -> list[FlipOutcome]:
    """Run `flip_prompt_plainly` on each of `prompts`, with the step size and step limit of `attack`."""
    step_norm = attack.step_size * attack.mean_embedding_norm
    prompt_token_ids = prompts.tokens.ids.to(hf.device).split(prompts.tokens.packing.lengths.tolist())
    outcomes = []
    for token_ids, answer_id in zip(prompt_token_ids, prompts.answer_ids.tolist(), strict=True):
        outcomes.append(flip_prompt_plainly(hf, token_ids, answer_id, step_norm, attack.max_steps))
    return outcomes


def flip_in_batches(attack: NextTokenAttack, prompts: PromptBatch) -> list[FlipOutcome]:
    """Run the experiment `last_untargeted` as the `flip` command does. The outcomes are in the order of `prompts`."""

    def flip_slice(batch: PromptBatch, _: Tokens, indices: Tensor) -> Tensor:
        result = attack.flip_batch(batch[indices], "last_untargeted")
        step_counts = result.best.steps.where(result.best.success, attack.max_steps)
        return torch.stack([step_counts, result.best.predictions], dim=1)

    model = attack.model
    outcomes = torch.empty(len(prompts), 2, dtype=torch.int64)
    for batch_indices in model.split_batches(prompts.tokens, cached_prefix=True):
        batch = prompts[batch_indices]
        outcomes[batch_indices] = torch.cat(model.map_within_memory(partial(flip_slice, batch), batch.tokens)).cpu()
    return list(map(FlipOutcome._make, outcomes.tolist()))


def count_equal_outcomes(first: Sequence[FlipOutcome], second: Sequence[FlipOutcome]) -> int:
    """Return the number of prompts with the same step count and the same top token in both lists."""
    return sum(outcome == other for outcome, other in zip(first, second, strict=True))


def main(model: str = "HuggingFaceTB/SmolLM2-135M", prompts: int = 64, compute_dtype: ComputeDtype = "auto") -> None:
    """Time untargeted attacks on generated prompts that the model predicts correctly.

    Args:
        model: A Hub id or a model directory.
        prompts: The maximum number of prompts.
        compute_dtype: The dtype of the weights, for both implementations.
    """
    decoder = LanguageModel.load(model, compute_dtype=compute_dtype)
    attack = NextTokenAttack(decoder)
    correct_prompts = encode_prompts(decoder, generate_prompts(decoder, 4 * prompts, seed=1)).select_correct()
    batch = correct_prompts[torch.arange(min(prompts, len(correct_prompts)))]
    batched_seconds, batched_outcomes = measure_seconds(lambda: flip_in_batches(attack, batch))

    hf = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=decoder.weight_dtype)
    hf.requires_grad_(False).to(decoder.device)
    plain_seconds, plain_outcomes = measure_seconds(lambda: flip_plainly(hf, attack, batch))
    record = {
        "prompts": len(batch),
        "advlens": batched_seconds,
        "plain loop": plain_seconds,
        "faster by": plain_seconds / batched_seconds,
        "same steps and token": count_equal_outcomes(batched_outcomes, plain_outcomes),
    }
    print_table([record])


if __name__ == "__main__":
    auto_cli(main)
