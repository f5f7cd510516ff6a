"""The jobs of the device benchmark. Each times advlens with its default settings, and then its peers."""

import copy
import json
import random
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import torch.nn.functional as F
from lightning.pytorch import Callback, Trainer

import advlens
from advlens.attacks.gradients import compute_margin_gradient
from advlens.attacks.robustness import compute_robust_mask, find_minimum_eps
from advlens.backends.precision import get_dtype_name, has_native_bfloat16
from advlens.decoders.flips import NextTokenAttack
from advlens.decoders.prompts import Prompt, encode_prompts
from advlens.models.causal import LanguageModel
from advlens.subspace.perturbations import collect_perturbations
from advlens.words import Constraints, Neighbours, Recipe
from benchmarks import plain_loops, synthetic
from benchmarks.flips import flip_in_batches, flip_plainly
from benchmarks.timing import encode_batches, iterate_sorted_batches, measure_seconds
from datamodules import TextDataModule
from lightning_modules import PGDClassifier, StandardClassifier

ATTACK = advlens.PGD(eps=0.05, steps=10)
WARM_UP_ATTACK = advlens.PGD(eps=0.05, steps=1)
TRAINING_ATTACK = advlens.PGD(eps=0.05, steps=3)
RADII = (0.01, 0.02, 0.05, 0.1, 0.2)
_LEARNING_RATE = 2e-5
_CANDIDATE_COUNT = 20
_QUERIES_PER_TEXT = 1000

Record = dict[str, Any]


@dataclass
class Setup:
    """A model whose texts all have class 0, and the peers' copies of it."""

    model: advlens.Classifier
    texts: list[str]

    @property
    def is_gpu(self) -> bool:
        return self.model.device.type == "cuda"

    @property
    def peer_dtype(self) -> torch.dtype:
        return torch.bfloat16 if has_native_bfloat16(self.model.device) else torch.float32

    @property
    def peer_name(self) -> str:
        return f"plain, {get_dtype_name(self.peer_dtype)} weights"

    @cached_property
    def peer(self) -> Any:
        return self.copy_weights(self.peer_dtype)

    def copy_weights(self, dtype: torch.dtype) -> Any:
        return copy.deepcopy(self.model.hf).to(dtype).requires_grad_(False)

    def prepare(self, text_count: int) -> tuple[Any, plain_loops.Batches, torch.Tensor]:
        """Return the first texts, tokenised for advlens and for the peers, and the peers' labels."""
        texts = self.texts[:text_count]
        examples = self.model.create_examples(texts, [0] * len(texts))
        batches = examples.tokens.packing.split_batches(32_768 if self.is_gpu else 512)
        return examples, encode_batches(self.model, texts, batches), examples.labels.to(self.model.device)


def compare_rates(job: str, count: float, seconds: float, peer_seconds: dict[str, float], unit: str) -> list[Record]:
    """Return one record for each peer, given the seconds that each side needs for `count` units."""
    records = []
    for peer, duration in peer_seconds.items():
        rates = {"advlens": round(count / seconds, 2), "peer": peer, "peer's rate": round(count / duration, 2)}
        records.append({"job": job, "unit": f"{unit}/s", **rates, "ratio": duration / seconds})
    return records


def check_agreement(setup: Setup, text_count: int) -> None:
    """Compare the default precision with float32, and stop if it would change a conclusion."""
    model = setup.model
    examples, batches, _ = setup.prepare(text_count)
    logits = model.logits(examples.tokens)[torch.cat([indices for indices, _ in batches])]
    logit_error = float((logits - plain_loops.score_plainly(model.hf, batches)).abs().max())
    print(f"largest difference from transformers' float32 logits: {logit_error:.2g}")
    if logit_error > max(model.get_margin_tolerance(), 1e-3):
        raise SystemExit("the logits disagree with transformers'")
    if model.get_compute_dtype() == torch.float32:
        return

    def measure() -> tuple[torch.Tensor, float, Any]:
        gradient = compute_margin_gradient(model, examples.tokens, examples.labels).flatten()
        robust_accuracy = float(compute_robust_mask(model, examples, ATTACK.replace_eps(0.03)).float().mean())
        return gradient, robust_accuracy, collect_perturbations(model, examples, ATTACK)

    gradient, robust_accuracy, perturbations = measure()
    with model.use_compute_dtype("float32"):
        exact_gradient, exact_accuracy, exact_perturbations = measure()
    cosine = float(F.cosine_similarity(gradient.cpu().double(), exact_gradient.cpu().double(), dim=0))
    overlap = perturbations.subspace.compute_overlap(exact_perturbations.subspace)
    half_overlap = exact_perturbations.halves[0].compute_overlap(exact_perturbations.halves[1])
    print(
        f"against float32, on {len(examples)} texts: gradient cosine {cosine:.6f}; robust accuracy "
        f"{robust_accuracy:.1%} and {exact_accuracy:.1%}; "
        f"subspace overlap {overlap:.3f} (two halves: {half_overlap:.3f})"
    )
    if cosine < 0.999 or abs(robust_accuracy - exact_accuracy) > 0.005 or overlap < half_overlap:
        raise SystemExit("reduced precision disagrees with float32")


def time_subspace(setup: Setup, text_count: int) -> list[Record]:
    model = setup.model
    examples, batches, labels = setup.prepare(text_count)
    collect_perturbations(model, examples, WARM_UP_ATTACK).subspace  # noqa: B018 (computed on access)
    seconds, _ = measure_seconds(lambda: collect_perturbations(model, examples, ATTACK).subspace)

    def time_peer(hf: Any) -> float:
        plain_loops.fit_plain_subspace(hf, batches, labels, WARM_UP_ATTACK)
        return measure_seconds(lambda: plain_loops.fit_plain_subspace(hf, batches, labels, ATTACK))[0]

    peer_seconds = {setup.peer_name: time_peer(setup.peer)}
    if setup.is_gpu:
        with torch.autocast("cuda", setup.peer_dtype):
            peer_seconds["plain, autocast"] = time_peer(setup.copy_weights(torch.float32))
        compiled = setup.copy_weights(setup.peer_dtype)
        for module in compiled.modules():
            if type(module).__name__ in {"BertLayer", "TransformerBlock"}:
                module.compile(dynamic=True)
        peer_seconds[f"{setup.peer_name}, compiled"] = time_peer(compiled)
    print_product_rate(model, examples.tokens.packing.lengths, seconds)
    return compare_rates("10-step PGD and SVD", len(examples), seconds, peer_seconds, "texts")


def print_product_rate(model: advlens.Classifier, lengths: torch.Tensor, seconds: float) -> None:
    """Compare the attack's matrix products with one large product. The last layer costs next to nothing."""
    config = model.hf.config
    dense_flops = 24 * config.hidden_size**2 * float(lengths.sum())
    attention_flops = 4 * config.hidden_size * float(lengths.square().sum())
    forward_flops = (ATTACK.steps + 1) * (dense_flops + attention_flops)
    backward_flops = ATTACK.steps * (dense_flops + 2 * attention_flops)
    rate = (config.num_hidden_layers - 1) * (forward_flops + backward_flops) / seconds / 1e9
    options = {"device": model.device, "dtype": model.get_compute_dtype()}
    inputs = torch.randn(model.get_batch_tokens(), 768, **options)
    weight = torch.randn(3072, 768, **options)
    peak_rate = 2 * inputs.numel() * len(weight) / measure_seconds(lambda: inputs @ weight.T, 10)[0] / 1e9
    print(f"the attack sustains {rate:,.0f} GFLOP/s, {rate / peak_rate:.0%} of one large product's {peak_rate:,.0f}")


def time_scoring(setup: Setup, text_count: int) -> list[Record]:
    examples, batches, _ = setup.prepare(text_count)
    seconds, _ = measure_seconds(lambda: setup.model.logits(examples.tokens), 2)
    peer_seconds, _ = measure_seconds(lambda: plain_loops.score_plainly(setup.peer, batches), 2)
    return compare_rates("scoring", len(examples), seconds, {setup.peer_name: peer_seconds}, "texts")


def time_robustness(setup: Setup, text_count: int) -> list[Record]:
    examples, batches, labels = setup.prepare(text_count)

    def measure_curve() -> list[float]:
        correct = setup.model.logits(examples.tokens).argmax(1) == examples.labels
        minimum_eps = find_minimum_eps(setup.model, examples, correct, ATTACK, RADII)
        return [float((minimum_eps > eps).float().mean()) for eps in RADII]

    def measure_plain_curve() -> list[float]:
        attacks = map(ATTACK.replace_eps, RADII)
        return [plain_loops.measure_plain_robust_accuracy(setup.peer, batches, labels, attack) for attack in attacks]

    compute_robust_mask(setup.model, examples, WARM_UP_ATTACK)
    plain_loops.measure_plain_robust_accuracy(setup.peer, batches, labels, WARM_UP_ATTACK)
    seconds, curve = measure_seconds(measure_curve)
    peer_seconds, peer_curve = measure_seconds(measure_plain_curve)
    for name, accuracies in {"advlens": curve, "peer": peer_curve}.items():
        print(f"robust accuracy at ε = {RADII}, {name}:", ", ".join(f"{accuracy:.1%}" for accuracy in accuracies))
    return compare_rates("robust accuracy at five ε", len(examples), seconds, {setup.peer_name: peer_seconds}, "texts")


class _EpochTimer(Callback):
    def on_train_epoch_start(self, *_: Any) -> None:
        self.start = time.perf_counter()

    def on_train_epoch_end(self, *_: Any) -> None:
        measure_seconds(lambda: None)  # waits for the device
        self.seconds = time.perf_counter() - self.start


def time_training(setup: Setup, text_count: int) -> list[Record]:
    """Time an epoch. On a GPU it is the second, because the first warms up both sides."""
    texts = setup.texts[:text_count]
    labels = torch.arange(len(texts)) % 2
    batch_size = min(32, len(texts))
    epoch_count = 2 if setup.is_gpu else 1
    batches = iterate_sorted_batches(setup.model, texts, batch_size)
    records = []
    with tempfile.TemporaryDirectory() as directory:
        setup.model.save(Path(directory, "model"))
        pd.DataFrame({"text": texts, "label": labels}).to_csv(Path(directory, "train.csv"), index=False)
        for split in ("validation", "test"):
            table = pd.DataFrame({"text": [f"{split} a", f"{split} b"], "label": [0, 1]})
            table.to_csv(Path(directory, f"{split}.csv"), index=False)
        options = {"name": f"{directory}/model", "learning_rate": _LEARNING_RATE}
        jobs = {
            "standard epoch": (StandardClassifier(**options), None),
            "3-step PGD epoch": (
                PGDClassifier(attack=TRAINING_ATTACK, clean_start=0, ramp=0, **options),
                TRAINING_ATTACK,
            ),
        }
        for job, (module, attack) in jobs.items():
            timer = _EpochTimer()
            module.trains_in_compute_dtype = True  # as on the command line
            disabled = dict.fromkeys(
                ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
            )
            trainer_options = {"accelerator": setup.model.device.type, "devices": 1, "limit_val_batches": 0, **disabled}
            trainer = Trainer(max_epochs=epoch_count, gradient_clip_val=1.0, callbacks=[timer], **trainer_options)
            trainer.fit(module, TextDataModule(directory, batch_size=batch_size))
            peer_arguments = (
                copy.deepcopy(setup.model.hf),
                batches,
                labels.to(setup.model.device),
                _LEARNING_RATE,
                attack,
            )
            train_peer = partial(plain_loops.train_plain_epoch, *peer_arguments, setup.peer_dtype)
            peer = "plain, autocast" if setup.peer_dtype != torch.float32 else "plain, float32"
            peer_seconds, _ = measure_seconds(train_peer, epoch_count)
            records += compare_rates(job, len(texts), timer.seconds, {peer: peer_seconds}, "texts")
    return records


def time_word_attack(setup: Setup, text_count: int) -> list[Record]:
    """Both sides rank by deletion and try 20 random words. Their query counts differ, so rates are compared."""
    model = setup.model
    texts = []
    for text in setup.texts[:text_count]:
        texts.append(" ".join(text.split()[:350]))  # about 512 tokens of English
    words = sorted(word for word in model.tokenizer.whole_words if word.isascii() and len(word) > 3)
    rng = random.Random(0)
    lexicon = {word: rng.sample(words, _CANDIDATE_COUNT) for word in words}
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "lexicon.json").write_text(json.dumps(lexicon))
        candidates = Neighbours(f"{directory}/lexicon.json", limit=_CANDIDATE_COUNT)
    constraints = Constraints(similarity=None, word_similarity=None, antonyms=True, grammar=False, encoder=None)
    recipe = Recipe(candidates, constraints=constraints, max_word_fraction=1.0, max_queries=_QUERIES_PER_TEXT)

    def count_plain_queries() -> int:
        tokenizer = model.tokenizer.pretrained
        count_queries = partial(plain_loops.count_plain_word_queries, setup.peer, tokenizer)
        return sum(count_queries(text, 0, lexicon, _QUERIES_PER_TEXT) for text in texts)

    seconds, results = measure_seconds(lambda: recipe(model, texts, [0] * len(texts)))
    query_count = sum(result.queries for result in results)
    peer_seconds, peer_query_count = measure_seconds(count_plain_queries, 2)
    equal_work_seconds = peer_seconds * query_count / peer_query_count
    return compare_rates("word attack", query_count, seconds, {setup.peer_name: equal_work_seconds}, "queries")


def time_flips(setup: Setup, prompt_count: int) -> list[Record]:
    """Attack a decoder's last token. The steps are small, so that random weights need as many as trained ones."""
    hf = synthetic.create_decoder(setup.model.device, setup.peer_dtype)
    model = LanguageModel(hf, synthetic.create_tokenizer())
    texts = [" ".join(text.split()[:12]) for text in synthetic.generate_texts(prompt_count)]
    prompts = encode_prompts(model, [Prompt(text) for text in texts])
    attack = NextTokenAttack(model, step_size=0.002, max_steps=10)
    seconds, outcomes = measure_seconds(lambda: flip_in_batches(attack, prompts), 2)
    peer_seconds, peer_outcomes = measure_seconds(lambda: flip_plainly(hf, attack, prompts))
    for name, side in {"advlens": outcomes, "peer": peer_outcomes}.items():
        print(f"steps of all flips, {name}: {sum(step_count for step_count, _ in side)}")
    return compare_rates("decoder flips", prompt_count, seconds, {setup.peer_name: peer_seconds}, "prompts")
