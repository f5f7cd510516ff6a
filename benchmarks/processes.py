"""Running commands in real processes that start quickly, on a tiny model and tiny data.

The processes are forked from a server that has already imported the libraries. Ranks communicate over loopback.
"""

import csv
import multiprocessing
import os
import random
import socket
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

_PRELOADED_MODULES = [
    "advlens_cli.experiment",
    "advlens.plotting",
    "advlens.reports.page",
    "advlens.reports.summary",
    "datasets",
    "lemminflect",
    "matplotlib.backends.backend_agg",
    "matplotlib.figure",
    "scipy.stats",
    "torch._dynamo",
    "torchmetrics.functional.classification",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.bert.modeling_bert",
    "wandb",
]
_ADJECTIVES = {"negative": ["bad", "awful", "boring", "poor"], "positive": ["good", "great", "superb", "brilliant"]}
_NOUNS = ["film", "plot", "acting", "music", "ending", "script", "cast", "story"]
_FILLERS = ["really", "quite", "rather", "very"]


def write_tiny_data(path: Path, text_count: int = 120) -> Path:
    """Write a CSV file of distinct reviews whose adjective determines the label, and return `path`."""
    generator = random.Random(0)
    labels_by_text: dict[str, str] = {}
    while len(labels_by_text) < text_count:
        label = list(_ADJECTIVES)[len(labels_by_text) % 2]
        fillers = generator.sample(_FILLERS, generator.randrange(4))
        words = ["the", generator.choice(_NOUNS), "was", *fillers, generator.choice(_ADJECTIVES[label])]
        labels_by_text[" ".join(words)] = label
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *labels_by_text.items()])
    return path


def write_tiny_model(directory: Path) -> Path:
    """Save a random one-layer BERT with the vocabulary of `write_tiny_data`, and return `directory`."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "was", *_NOUNS, *_FILLERS]
    tokens += [*_ADJECTIVES["negative"], *_ADJECTIVES["positive"]]
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=32,
        initializer_range=0.2,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.BertModel(config).requires_grad_(False)
    # Instead of pre-training, the adjectives of each label lie close together.
    for sign, adjectives in zip((-1, 1), _ADJECTIVES.values(), strict=True):
        for adjective in adjectives:
            model.embeddings.word_embeddings.weight[tokens.index(adjective), :8] += 2 * sign
    model.encoder.layer[0].attention.self.value.weight.copy_(2 * torch.eye(16))
    model.save_pretrained(directory)
    transformers.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(directory)
    return directory


def _run_rank(arguments: list[str], environment: dict[str, str], directory: Path, log_path: Path) -> None:
    import torch

    import advlens_cli

    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
    with log_path.open("w") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    torch.set_num_threads(1)
    sys.exit(advlens_cli.run(arguments))


def _get_free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _create_rank_environment(rank: int, rank_count: int, slurm_job_id: str | None) -> dict[str, str]:
    if slurm_job_id is not None:
        return {
            "SLURM_JOB_ID": slurm_job_id,
            "SLURM_NTASKS": str(rank_count),
            "SLURM_NTASKS_PER_NODE": str(rank_count),
            "SLURM_PROCID": str(rank),
            "SLURM_LOCALID": str(rank),
            "SLURM_NODEID": "0",
        }
    if rank_count > 1:
        return {"LOCAL_RANK": str(rank), "NODE_RANK": "0", "WORLD_SIZE": str(rank_count)}
    return {}


class Job:
    """One advlens command, running in one process for each rank.

    Args:
        arguments: The command line, from the command's name on.
        directory: The working directory. Each rank's output goes to `rank-N.log` in it.
        rank_count: With more than one, the options of DDP are added.
        environment: Added to this process's environment variables.
        slurm_job_id: Set the variables that `srun` sets in a job with this id.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        directory: Path,
        rank_count: int = 1,
        environment: Mapping[str, str] | None = None,
        slurm_job_id: str | None = None,
    ) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED_MODULES)
        arguments = list(arguments)
        if rank_count > 1:
            arguments += [f"--trainer.devices={rank_count}", "--trainer.strategy=ddp"]
        shared_environment = {**os.environ, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(_get_free_port())}
        shared_environment["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        shared_environment.pop("WANDB_SERVICE", None)  # a rank's W&B service must not be this process's
        shared_environment.update(environment or {})
        self.log_paths = [directory / f"rank-{rank}.log" for rank in range(rank_count)]
        self.processes = []
        for rank, log_path in enumerate(self.log_paths):
            log_path.write_text("")
            rank_environment = shared_environment | _create_rank_environment(rank, rank_count, slurm_job_id)
            process = context.Process(target=_run_rank, args=(arguments, rank_environment, directory, log_path))
            process.start()
            self.processes.append(process)

    def read_output(self, rank: int = 0) -> str:
        return self.log_paths[rank].read_bytes().decode()

    def is_running(self) -> bool:
        return any(process.is_alive() for process in self.processes)

    def send_signal(self, signal_number: int, ranks: Sequence[int]) -> None:
        for rank in ranks:
            process = self.processes[rank]
            if process.is_alive() and process.pid is not None:
                try:
                    os.kill(process.pid, signal_number)
                except ProcessLookupError:
                    continue

    def wait_until(self, condition: Callable[[], bool], timeout_seconds: float = 120) -> None:
        """Wait until `condition` holds or every rank has exited. On a timeout, kill the ranks and raise."""
        deadline = time.monotonic() + timeout_seconds
        while self.is_running() and not condition():
            if time.monotonic() > deadline:
                for process in self.processes:
                    process.kill()
                raise TimeoutError(f"the command still ran after {timeout_seconds} s:\n{self.read_output()}")
            time.sleep(0.005)

    def wait(self, timeout_seconds: float = 120) -> int | None:
        """Wait for every rank, and return the first one's exit status: negative for the signal that killed it."""
        self.wait_until(lambda: False, timeout_seconds)
        return self.processes[0].exitcode
