"""Kill `fit` and `attack` at random times, resume them, and compare with the uninterrupted result.

python -m benchmarks.faults --kill_count 100
"""

import os
import random
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, product
from pathlib import Path

from jsonargparse import auto_cli
from lightning.pytorch import Callback

from advlens.io.files import read_json
from benchmarks.processes import Job, write_tiny_data, write_tiny_model

SCENARIOS = ("standard", "pgd", "word_adversarial", "attack")
_PROBES = ("robustness", "subspace", "agreement", "projection", "directions", "pair_energy", "synonyms", "swaps")
_PROBES += ("erasure", "weat", "seat", "templates")
_RECIPE = "configs/attack/deepwordbug.yaml"
_CHECKPOINT_MINUTES = (0, 0, 0.001, 5)  # drawn for each attempt: every batch, every few batches, only before probes
_MAX_KILLS_PER_RUN = 4
_EXIT_TIMEOUT_SECONDS = 60


class ConnectionReporter(Callback):
    """Prints a line once all ranks have joined the process group."""

    def setup(self, *_: object, **__: object) -> None:
        print("Connected", flush=True)


def build_arguments(command: str, model: Path, data: Path, probes: Sequence[str] = ()) -> list[str]:
    """Return a command line for the tiny model and data, with the accuracy probe and `probes` on small budgets."""
    arguments = [command, f"--model.name={model}", f"--data.source={data}", "--model.learning_rate=0.01"]
    arguments += ["--data.batch_size=8", "--model.batch_tokens=64", "--trainer.max_epochs=2"]
    arguments += ["--trainer.gradient_clip_val=1", "--trainer.accelerator=cpu", "--wandb.mode=disabled"]
    for name in _PROBES:
        arguments.append(f"--probes.{name}.samples={24 if name in probes else 0}")
    return arguments


def _build_scenario_arguments(scenario: str, directory: Path) -> list[str]:
    model = directory / "model"
    data = directory / "reviews.csv"
    if scenario == "standard":
        return [*build_arguments("fit", model, data, ["subspace", "projection"]), "--trainer.val_check_interval=0.5"]
    if scenario == "pgd":
        arguments = build_arguments("fit", model, data, ["robustness", "subspace"])
        return [*arguments, "--model=lightning_modules.PGDClassifier", "--trainer.accumulate_grad_batches=2"]
    if scenario == "word_adversarial":
        model_options = ["--model=lightning_modules.WordAdversarialClassifier", f"--model.recipe={_RECIPE}"]
        return [*build_arguments("fit", model, data), *model_options, "--model.share=0.5", "--model.rounds=3"]
    victim = directory / "victim"
    if not victim.exists():
        arguments = [*build_arguments("fit", model, data), "--trainer.max_epochs=3"]
        _require_success(Job([*arguments, f"--run_dir={victim}"], directory))
    new_data = write_tiny_data(directory / "more_reviews.csv", text_count=160)
    return [*build_arguments("attack", victim, new_data), f"--config={_RECIPE}"]


def _require_success(job: Job) -> None:
    if job.wait() != 0:
        raise AssertionError(f"the command failed:\n{job.read_output()}")


def read_results(run_directory: Path) -> dict[str, object]:
    """Return what must be equal in two runs: the bytes of the weights, the subspaces, the metrics and every table."""
    results: dict[str, object] = {"state": read_json(run_directory / "run.json")["state"]}
    for pattern in ("metrics.json", "**/*.safetensors", "results/**/*.csv"):
        for path in run_directory.glob(pattern):
            results[str(path.relative_to(run_directory))] = path.read_bytes()
    return results


def _wait_for_start(job: Job) -> None:
    job.wait_until(lambda: "Writing to" in job.read_output() or "Resuming" in job.read_output())


@dataclass
class Experiment:
    """One scenario on one number of ranks, and its uninterrupted run."""

    arguments: list[str]
    directory: Path
    rank_count: int

    def __post_init__(self) -> None:
        self.arguments = [*self.arguments, "--trainer.callbacks+=benchmarks.faults.ConnectionReporter"]
        run_directory = Path(tempfile.mkdtemp(dir=self.directory))
        job = Job([*self.arguments, f"--run_dir={run_directory}"], self.directory, self.rank_count)
        _wait_for_start(job)
        start_time = time.monotonic()
        _require_success(job)
        self.duration_seconds = time.monotonic() - start_time
        self.expected_results = read_results(run_directory)

    def run_with_kills(self, max_kill_count: int, generator: random.Random) -> list[str]:
        """Run once, with up to `max_kill_count` kills, and return their signals' names. Raise if the result differs."""
        run_directory = Path(tempfile.mkdtemp(dir=self.directory))
        signal_names: list[str] = []
        while not _is_finished(run_directory):
            options = [f"--run_dir={run_directory}", f"--checkpoint_minutes={generator.choice(_CHECKPOINT_MINUTES)}"]
            job = Job([*self.arguments, *options], self.directory, self.rank_count)
            if len(signal_names) == max_kill_count:
                _require_success(job)
            elif signal_name := self._kill(job, run_directory, generator):
                signal_names.append(signal_name)
        results = read_results(run_directory)
        names = sorted(results.keys() | self.expected_results.keys())
        differences = [name for name in names if results.get(name) != self.expected_results.get(name)]
        if differences:
            raise AssertionError(f"after {signal_names}, {differences} differ in {run_directory}")
        return signal_names

    def _kill(self, job: Job, run_directory: Path, generator: random.Random) -> str | None:
        """Signal all ranks or one at a random time. Return the signal's name, or None if the run finished first."""
        kill_signal = generator.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])
        ranks = generator.choice([range(self.rank_count), [generator.randrange(self.rank_count)]])
        _wait_for_start(job)
        kill_time = time.monotonic() + generator.uniform(0, 0.8 * self.duration_seconds)
        job.wait_until(lambda: time.monotonic() >= kill_time)
        if self.rank_count > 1:  # until then, only a launcher can tell the other ranks that one has died
            job.wait_until(lambda: "Connected" in job.read_output())
        was_running = job.is_running()
        job.send_signal(kill_signal, ranks)
        exit_status = job.wait(_EXIT_TIMEOUT_SECONDS)
        if _is_finished(run_directory):
            return None
        if not was_running or exit_status == 0 or (kill_signal == signal.SIGTERM and exit_status != 143):
            raise AssertionError(f"exit status {exit_status} after {kill_signal.name}:\n{job.read_output()}")
        return kill_signal.name


def _is_finished(run_directory: Path) -> bool:
    return read_json(run_directory / "run.json").get("state", "running") != "running"


def run_fault_test(
    directory: Path,
    kill_count: int,
    scenarios: Sequence[str] = SCENARIOS,
    rank_counts: Sequence[int] = (1, 2),
    seed: int = 0,
) -> Counter[tuple[str, int, str]]:
    """Kill runs until there have been `kill_count` kills. Raise `AssertionError` if a result or exit status is wrong.

    Args:
        directory: An empty directory for the model, the data and the runs.
        kill_count: Kills in all. A signal that arrives after a run has finished does not count.
        scenarios: They take turns, each on every one of `rank_counts`.
        rank_counts: Numbers of processes.
        seed: Seeds the times, the signals, the signalled ranks and the checkpoint intervals.

    Returns:
        Counts by scenario, number of ranks and event: `SIGKILL`, `SIGTERM` or `runs`.
    """
    write_tiny_model(directory / "model")
    write_tiny_data(directory / "reviews.csv")
    generator = random.Random(seed)
    experiments = {}
    counts: Counter[tuple[str, int, str]] = Counter()
    remaining_count = kill_count
    for scenario, rank_count in cycle(product(scenarios, rank_counts)):
        if remaining_count <= 0:
            break
        if (scenario, rank_count) not in experiments:
            arguments = _build_scenario_arguments(scenario, directory)
            experiments[scenario, rank_count] = Experiment(arguments, directory, rank_count)
        max_kill_count = min(_MAX_KILLS_PER_RUN, remaining_count)
        signal_names = experiments[scenario, rank_count].run_with_kills(max_kill_count, generator)
        remaining_count -= len(signal_names)
        for event in ["runs", *signal_names]:
            counts[scenario, rank_count, event] += 1
    return counts


def main(kill_count: int = 100, seed: int = 0) -> None:
    """Print the number of kills and of resumed runs, all of which reached the uninterrupted result.

    Args:
        kill_count: Kills in all.
        seed: Seeds the times, the signals, the signalled ranks and the checkpoint intervals.
    """
    with tempfile.TemporaryDirectory() as directory:
        os.environ["HF_DATASETS_CACHE"] = str(Path(directory, "cache"))
        counts = run_fault_test(Path(directory), kill_count, seed=seed)
    print("| scenario | processes | SIGKILL | SIGTERM | runs, all identical to the uninterrupted one |")
    print("|---|---|---|---|---|")
    for scenario, rank_count in product(SCENARIOS, (1, 2)):
        cells = [str(counts[scenario, rank_count, event]) for event in ("SIGKILL", "SIGTERM", "runs")]
        print(f"| {scenario} | {rank_count} | {' | '.join(cells)} |")


if __name__ == "__main__":
    auto_cli(main)
