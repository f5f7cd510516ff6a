"""The time of every command, library call and default probe on one model and source, and each command's peak memory."""

import math
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
from jsonargparse import auto_cli

import advlens
from advlens.measurements.defaults import DEFAULT_MEASUREMENTS
from advlens.text.segments import get_segments
from benchmarks.timing import TINY, measure_seconds, print_table
from datamodules import TextDataModule

_INPUT_ERROR_STATUS = 2
_STDERR_EXCERPT_LENGTH = 2000
_TEXTS_PER_GROUP = 15
# A child's peak memory starts at its parent's, so a small intermediate process starts the measured one.
_LAUNCHER_CODE = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
)


@dataclass(frozen=True)
class _Timing:
    name: str
    seconds: float
    peak_mib: float = math.nan


@dataclass(frozen=True)
class _Benchmark:
    """The inputs that all rows share. `directory` holds one run directory for each command."""

    model: str
    source: str
    column_names: list[str] | None
    max_length: int
    train_size: int
    learning_rate: float
    only: tuple[str, ...]
    directory: Path

    def is_selected(self, name: str) -> bool:
        return not self.only or name in self.only

    def quote_run(self, name: str) -> str:
        return shlex.quote(str(self.directory / name))

    def format_source_options(self) -> str:
        options = [f"--data.source={self.source}"]
        if self.column_names:
            options.append(f"--data.column_names=[{','.join(self.column_names)}]")
        return shlex.join(options)


def _build_fixed_commands(benchmark: _Benchmark) -> dict[str, str]:
    """Return the command lines that do not depend on the number of test texts."""
    source = benchmark.format_source_options()
    no_probes = " ".join(f"--probes.{name}.samples 0" for name in DEFAULT_MEASUREMENTS)
    training = (
        f"--model.name {shlex.quote(benchmark.model)} --model.learning_rate {benchmark.learning_rate} {source} "
        f"--data.max_length {benchmark.max_length} --data.max_train {benchmark.train_size} --data.max_val 8 "
        f"--data.max_test 8 --trainer.max_epochs 1 {no_probes}"
    )
    return {
        "fit_help": "fit --help",
        "fit": f"fit --config configs/standard.yaml {training}",
        "fit_PGD": f"fit --config configs/robust.yaml {training}",
        "swap": f"swap --to female {source}",
    }


def _build_sized_commands(benchmark: _Benchmark, size: int) -> dict[str, str]:
    """Return the command lines that take `size` texts."""
    standard_run = benchmark.quote_run("fit")
    robust_run = benchmark.quote_run("fit_PGD")
    data = f"{benchmark.format_source_options()} --data.max_length {benchmark.max_length} --data.max_test {size}"
    evaluation = f"--config configs/probe.yaml {data} --data.max_val {size} --data.max_train {size}"
    both_models = f"--standard {standard_run} --robust {robust_run} {data}"
    decoder = "--model.name distilbert/distilgpt2 --modes [position] --subspace_prompts 0"
    recipes = "--recipes [configs/attack/deepwordbug.yaml]"
    no_sweeps = "--tradeoff.other_d [] --tradeoff.other_eps []"
    fifth = math.ceil(size / 5)
    return {
        "test": f"test {evaluation} --model.name {standard_run}",
        "validate": f"validate {evaluation} --model.name {robust_run}",
        "predict": f"predict {evaluation} --model.name {standard_run}",
        "compare": f"compare {benchmark.quote_run(f'test_{size}')} {benchmark.quote_run(f'validate_{size}')}",
        "attack": f"attack --config configs/attack/a2t.yaml --model.name {standard_run} {data}",
        "table": f"table {recipes} {data} --data.max_test {fifth} --victims {standard_run}",
        "sheet": f"sheet {benchmark.quote_run(f'attack_{size}')} --size {size}",
        "flip": f"flip {decoder} --generated {fifth}",
        "tradeoff": f"features --experiment tradeoff --tradeoff.d {size} {no_sweeps}",
        "gaussians": f"features --config configs/features/gaussians.yaml --gaussians.size {50 * size}",
        "frankenstein": f"features --config configs/features/frankenstein.yaml {both_models}",
        "datasets": f"features --experiment datasets {both_models} --data.max_train {size} --datasets.attacked 20",
    }


def _time_commands(benchmark: _Benchmark, commands: dict[str, str], run_suffix: str) -> Iterator[_Timing]:
    """Run each selected command in a new process, unless its run directory exists."""
    for name, command_line in commands.items():
        run_directory = benchmark.directory / f"{name}{run_suffix}"
        if run_directory.exists() or not (benchmark.is_selected(name) or name == "fit"):
            continue
        arguments = [sys.executable, "main.py", *shlex.split(command_line), f"--run_dir={run_directory}"]
        launcher = [sys.executable, "-c", _LAUNCHER_CODE, *arguments]
        seconds, process = measure_seconds(
            lambda launcher=launcher: subprocess.run(launcher, capture_output=True, text=True, check=False)
        )
        if process.returncode == _INPUT_ERROR_STATUS:
            print(f"{name} refused the input: {process.stderr.splitlines()[-1]}", file=sys.stderr)
        elif process.returncode:
            raise RuntimeError(f"{shlex.join(arguments)} failed:\n{process.stderr[-_STDERR_EXCERPT_LENGTH:]}")
        else:
            yield _Timing(name, seconds, int(process.stdout.splitlines()[-1]) // 2**10)


def _create_groups(text_count: int) -> list[int]:
    return [index % max(2, text_count // _TEXTS_PER_GROUP) for index in range(text_count)]


def _build_library_calls(model: advlens.Classifier, texts: list[Any]) -> dict[str, Callable[[], Any]]:
    """The labels are the model's predictions, so that every text is attacked, however briefly the model was trained."""
    predict = cache(lambda: model.logits(texts).argmax(1))
    attack = cache(lambda: advlens.run_attack(model, texts, predict(), advlens.PGD()))
    words = list(model.tokenizer.whole_words)[-max(8, len(texts)) :]
    word_sets = [words[offset::4] for offset in range(4)]
    groups = _create_groups(len(texts))
    return {
        "logits": predict,
        "run_attack": attack,
        "run_attack_at_layer": lambda: advlens.run_attack(model, texts, predict(), layer=model.layer_count - 1),
        "compute_token_attributions": lambda: advlens.compute_token_attributions(model, texts, deltas=attack().deltas),
        "compute_hidden_states": lambda: model.compute_hidden_states(texts, model.layer_count),
        "robust_accuracy": lambda: advlens.robust_accuracy(model, texts, predict(), advlens.AttackEnsemble()),
        "compute_minimum_radii": lambda: advlens.compute_minimum_radii(model, texts, predict()),
        "fit_subspace": lambda: advlens.fit_subspace(model, texts, predict(), advlens.PGD()),
        "compute_group_metrics": lambda: advlens.compute_group_metrics(predict(), predict().roll(1), groups),
        "run_seat": lambda: advlens.run_seat(model),
        "run_template_test": lambda: advlens.run_template_test(model),
        "swap_gender": lambda: [advlens.swap_gender(get_segments(text)[0], "female") for text in texts],
        "weat": lambda: advlens.weat(model.word_vectors(words), *word_sets),
    }


def _time_audit(model: advlens.Classifier, texts: list[Any]) -> list[_Timing]:
    """Time one `audit_model` and each of its probes. A shared attack counts for the first probe that needs it."""
    timings = []
    groups = _create_groups(len(texts))
    compute_result = advlens.Measurement.compute_result

    def time_probe(measurement: advlens.Measurement, view: advlens.Evaluation) -> advlens.Result:
        seconds, result = measure_seconds(lambda: compute_result(measurement, view))
        timings.append(_Timing(f"probe {measurement.id}", seconds))
        return result

    with (
        tempfile.TemporaryDirectory() as run_directory,
        patch.object(advlens.Measurement, "compute_result", time_probe),
    ):
        seconds, _ = measure_seconds(
            lambda: advlens.audit_model(model, texts, groups=groups, run_dir=run_directory, verbose=False)
        )
    return [_Timing("audit_model", seconds), *timings]


def _time_library(benchmark: _Benchmark, size: int) -> Iterator[_Timing]:
    """Time the selected calls in this process, on the model of `fit`."""
    model = advlens.Classifier.load(benchmark.directory / "fit")
    data = TextDataModule(benchmark.source, column_names=benchmark.column_names, max_test=size)
    data.setup("test")
    texts = list(data.tables["test"].text)
    print(f"{len(texts):,} test texts have {len(model.tokenize(texts).ids):,} tokens.", file=sys.stderr)
    for name, call in _build_library_calls(model, texts).items():
        if benchmark.is_selected(name):
            yield _Timing(name, measure_seconds(call)[0])
    if benchmark.is_selected("audit_model"):
        yield from _time_audit(model, texts)


def _time_all(benchmark: _Benchmark, sizes: tuple[int, ...]) -> Iterator[tuple[str, _Timing]]:
    """Yield each timing with the suffix of its columns."""
    for timing in _time_commands(benchmark, _build_fixed_commands(benchmark), run_suffix=""):
        yield "", timing
    for size in sizes:
        for timing in _time_commands(benchmark, _build_sized_commands(benchmark, size), run_suffix=f"_{size}"):
            yield f" at {size}", timing
        for timing in _time_library(benchmark, size):
            yield f" at {size}", timing


def main(
    model: str = TINY,
    source: str = "demo",
    column_names: list[str] | None = None,
    sizes: tuple[int, ...] = (30, 300),
    max_length: int = 128,
    train_size: int = 5000,
    learning_rate: float = 1e-3,
    only: tuple[str, ...] = (),
    output_directory: str | None = None,
) -> None:
    """Fine-tune `model` for one epoch, and time each feature on it. Only a command's time includes starting Python.

    Args:
        model: A Hub id or a model directory.
        source: As `--data.source`.
        column_names: As `--data.column_names`.
        sizes: The numbers of test texts.
        max_length: Tokens per text.
        train_size: Training texts of `fit` and `fit_PGD`, which run no probe.
        learning_rate: Their learning rate. The default suits BERT-tiny.
        only: Names of the rows to run besides `fit`, with those whose outputs they use. The default is all.
        output_directory: Keeps the commands' runs, which a later call reuses. The default is a temporary directory.
    """
    os.environ["WANDB_MODE"] = "offline"
    records: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(output_directory or temporary_directory).resolve()
        benchmark = _Benchmark(model, source, column_names, max_length, train_size, learning_rate, only, directory)
        for suffix, timing in _time_all(benchmark, sizes):
            print(f"{timing.name}{suffix}: {timing.seconds:.2f} s", file=sys.stderr)
            record = records.setdefault(timing.name, {"": timing.name})
            record |= {f"s{suffix}": timing.seconds, f"MiB{suffix}": timing.peak_mib}
    print_table(pd.DataFrame(records.values()).dropna(axis=1, how="all").to_dict("records"))


if __name__ == "__main__":
    auto_cli(main)
