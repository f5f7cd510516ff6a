"""All decoder experiments on one model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from advlens.attacks.pgd import PGD
from advlens.data.tokens import Tokens
from advlens.decoders.flip_results import build_flips_result, build_outcome_table
from advlens.decoders.flips import Experiment, FlipResult, Mode, NextTokenAttack, compute_token_mask, get_scope
from advlens.decoders.indirect_objects import generate_prompts
from advlens.decoders.noise import run_noise_sweep
from advlens.decoders.noise_results import build_noise_result
from advlens.decoders.prompts import Prompt, PromptBatch, encode_prompts, read_prompts
from advlens.decoders.subspace import run_subspace_study
from advlens.decoders.trajectory_results import build_trajectory_result
from advlens.distributed import map_all_shards
from advlens.errors import require, require_minimum, require_positive
from advlens.linalg import require_direction_count
from advlens.models.causal import LanguageModel
from advlens.results.result import Result
from advlens.runs.section import Section

_CHOSEN_EXPERIMENTS: tuple[Experiment, ...] = ("chosen_targeted", "chosen_untargeted")
_MAX_LISTED_TOKENS = 40  # in an error message


@dataclass
class FlipOptions:
    """The prompts and the attacks on them.

    Args:
        prompt: The text to continue.
        answer: The correct next token. The default is the model's top token.
        target: The token that targeted attacks aim for. The default is the most probable token other than the answer.
        prompts: Instead of those three: a text file of prompts, or a table of `prompt`, `answer` and `target`.
        generated: The number of additional, generated indirect-object prompts.
        experiments: Which tokens are perturbed, and with which objective.
        modes: `position` perturbs each occurrence of a token; `table` perturbs rows of the embedding matrix.
        tokens: The tokens of the `chosen` experiments, by text or position. Naming any runs those experiments.
        frozen: Tokens that are never perturbed, by text or position.
        step_size: The L2 norm of each step, in mean embedding norms.
        max_steps: An attack that needs more steps has failed.
        draws: Random perturbations for each noise size, divided among the prompts.
        subspace_prompts: The number of prompts that fit the subspace; as many others test it. 0 skips that study.
        subspace_attack: The attack whose perturbations define the subspace.
        ks: Numbers of directions for the projection test, besides a tenth of the embedding dimension.
        seed: Seeds the generated prompts and the noise.
    """

    prompt: str = "When John and Mary went to the shop, John gave the bag to"
    answer: str | None = None
    target: str | None = None
    prompts: str | None = None
    generated: int = 0
    experiments: tuple[Experiment, ...] = ("last_targeted", "last_untargeted", "all_targeted", "all_frozen_target")
    modes: tuple[Mode, ...] = ("position", "table")
    tokens: tuple[int | str, ...] = ()
    frozen: tuple[int | str, ...] = ()
    step_size: float = 0.02
    max_steps: int = 100
    draws: int = 100
    subspace_prompts: int = 32
    subspace_attack: PGD = PGD("l2", 0.1, steps=3)  # noqa: RUF009 (it is immutable)
    ks: list[int] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        require(self.experiments, "experiments must name at least one experiment, got none")
        require(self.modes, "modes must name at least one mode, got none")
        require_minimum("generated", self.generated, minimum=0)
        require_positive("step_size", self.step_size)
        require_minimum("max_steps", self.max_steps, minimum=1)
        require_minimum("draws", self.draws, minimum=1)
        require_minimum("subspace_prompts", self.subspace_prompts, minimum=0)
        if self.subspace_prompts:
            require_positive("subspace_attack.eps", self.subspace_attack.eps)
        for experiment in self.experiments:
            require(self.tokens or get_scope(experiment) != "chosen", f"the experiment {experiment} needs `tokens`")


@dataclass(frozen=True)
class _AttackJob:
    source: str
    mode: Mode
    experiment: Experiment
    prompts: PromptBatch


class FlipStudy:
    """Validates and tokenises the prompts on construction. `compute_results` runs the experiments."""

    def __init__(self, model: LanguageModel, options: FlipOptions) -> None:
        for k in options.ks or ():
            require_direction_count("ks", k, model.table.shape[1])
        self.model = model
        self.options = options
        self.attack = NextTokenAttack(model, options.step_size, options.max_steps, options.tokens, options.frozen)

        experiments = list(options.experiments)
        if options.tokens:
            experiments += _CHOSEN_EXPERIMENTS
        self.experiments = list(dict.fromkeys(experiments))

        if options.prompts:
            given_prompts = read_prompts(options.prompts)
        else:
            given_prompts = [Prompt(options.prompt, options.answer, options.target)]
        self.prompt_sets = {"given": encode_prompts(model, given_prompts)}
        self._validate_selectors("tokens", options.tokens)
        self._validate_selectors("frozen", options.frozen)
        if options.generated:
            generated_prompts = generate_prompts(model, options.generated, options.seed)
            self.prompt_sets["generated"] = encode_prompts(model, generated_prompts)

    def compute_fingerprint(self) -> list[Any]:
        """Return plain values that change with the inputs that `options` does not hold: weights, dtype and prompts."""
        prompts = self.prompt_sets["given"]
        prompt_values = [prompts.examples.texts, prompts.answer_ids.tolist(), prompts.target_ids.tolist()]
        return [self.model.compute_fingerprint(), str(self.model.get_compute_dtype()), *prompt_values]

    def compute_results(self) -> Iterator[tuple[Section, Result]]:
        """Yield each section of the report as soon as it is computed."""
        yield from self._run_attacks()
        yield Section("Gradient against noise", id="noise"), self._run_noise_sweeps()

        examples = max(self.prompt_sets.values(), key=len).examples
        prompt_count = min(self.options.subspace_prompts, len(examples) // 2)
        if prompt_count > 1:
            # The two name orders of a generated prompt are adjacent, so contiguous ranges keep them together.
            fit_examples = examples[torch.arange(prompt_count)]
            test_examples = examples[torch.arange(len(examples) - prompt_count, len(examples))]
            attack = self.options.subspace_attack
            yield from run_subspace_study(self.model, fit_examples, test_examples, attack, self.options.ks)

    def _validate_selectors(self, option: str, selectors: tuple[int | str, ...]) -> None:
        tokens = self.prompt_sets["given"].tokens
        token_texts = [self.model.decode_token(token_id) for token_id in tokens.ids[:_MAX_LISTED_TOKENS].tolist()]
        for selector in selectors:
            require(
                compute_token_mask(self.model, tokens, [selector]).any(),
                f"{option} holds {selector!r}, which is not a token of the prompt: {token_texts}",
            )

    def _run_attacks(self) -> Iterator[tuple[Section, Result]]:
        first_prompt = self.prompt_sets["given"][torch.arange(1)]
        trace_jobs = []
        for mode in dict.fromkeys(self.options.modes):
            for experiment in self.experiments:
                trace_jobs.append(_AttackJob("given", mode, experiment, first_prompt))

        def trace_job(job: _AttackJob) -> FlipResult:
            return self.attack.flip_batch(job.prompts, job.experiment, job.mode, trace=True)

        def run_job(job: _AttackJob) -> pd.DataFrame:
            def run_slice(_: Tokens, indices: Tensor) -> pd.DataFrame:
                part = replace(job, prompts=job.prompts[indices])
                return self._tabulate_job(part, self.attack.flip_batch(part.prompts, part.experiment, part.mode))

            return pd.concat(self.model.map_within_memory(run_slice, job.prompts.tokens))

        traces = {}
        outcome_tables = []
        for job, result in zip(trace_jobs, map_all_shards(trace_job, trace_jobs, "Tracing"), strict=True):
            traces[job.mode, job.experiment] = result
            outcome_tables.append(self._tabulate_job(job, result))
        outcome_tables += map_all_shards(run_job, self._create_remaining_jobs(traces), "Flipping")

        outcomes = pd.concat(outcome_tables, ignore_index=True)
        yield Section("Flips", id="flips"), build_flips_result(outcomes, self.prompt_sets)
        trajectory_result = build_trajectory_result(self.model, first_prompt, traces)
        yield Section("The first prompt, step by step", id="trajectory"), trajectory_result

    def _create_remaining_jobs(self, traces: Mapping[tuple[Mode, Experiment], FlipResult]) -> list[_AttackJob]:
        """Batch the given prompts after the first and, in position mode, the correctly predicted generated ones."""
        given_prompts = self.prompt_sets["given"]
        prompt_sets = {"given": given_prompts[torch.arange(1, len(given_prompts))]}
        if "generated" in self.prompt_sets:
            prompt_sets["generated"] = self.prompt_sets["generated"].select_correct()

        jobs = []
        for mode, experiment in traces:
            is_cached = get_scope(experiment) == "last"
            for source, prompts in prompt_sets.items():
                if mode == "position":
                    batches = self.model.split_batches(prompts.tokens, cached_prefix=is_cached)
                elif source == "given":
                    batches = list(torch.arange(len(prompts))[:, None])
                else:
                    continue
                for indices in batches:
                    jobs.append(_AttackJob(source, mode, experiment, prompts[indices]))
        return jobs

    def _tabulate_job(self, job: _AttackJob, result: FlipResult) -> pd.DataFrame:
        table = build_outcome_table(self.attack, job.prompts, result)
        return table.assign(source=job.source, mode=job.mode, experiment=job.experiment)

    def _run_noise_sweeps(self) -> Result:
        generator = torch.Generator().manual_seed(self.options.seed)
        sweeps = {}
        for source, prompts in self.prompt_sets.items():
            correct_prompts = prompts.select_correct()
            if len(correct_prompts):
                draw_count = max(1, self.options.draws // len(correct_prompts))
                sweeps[source] = run_noise_sweep(self.attack, correct_prompts, draw_count, generator)
        return build_noise_result(sweeps)
