"""A directory in which tests run commands on the tiny model, in this process or in real ones."""

import json
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import advlens
import advlens_cli
from benchmarks.faults import build_arguments, read_results
from benchmarks.processes import Job, write_tiny_data, write_tiny_model

BATCHES_PER_EPOCH = 11


def add_callback(class_path, **init_args):
    """Return the option that adds a callback. A bare class name is one of tests/fault_injection.py."""
    if "." not in class_path:
        class_path = f"tests.fault_injection.{class_path}"
    return f"--trainer.callbacks+={json.dumps({'class_path': class_path, 'init_args': init_args})}"


@dataclass
class Workspace:
    directory: Path

    def __post_init__(self):
        self.model = write_tiny_model(self.directory / "base")
        self.data = write_tiny_data(self.directory / "reviews.csv")

    def build_arguments(self, run_name, *options, command="fit", probes=()):
        arguments = [*build_arguments(command, self.model, self.data, probes), *options]
        if run_name is not None:
            arguments.append(f"--run_dir={self.directory / run_name}")
        return arguments

    def run(self, run_name, *options, **kwargs):
        """Run a command in this process, and return its exit status."""
        with chdir(self.directory):
            return advlens_cli.run(self.build_arguments(run_name, *options, **kwargs))

    def start(self, run_name, *options, command="fit", probes=(), rank_count=1, slurm_job_id=None, **environment):
        """Start a command in new processes, with `environment` added to their environment variables."""
        for path in self.directory.glob("events-*.log"):
            path.unlink()
        arguments = self.build_arguments(run_name, *options, command=command, probes=probes)
        return Job(arguments, self.directory, rank_count, environment, slurm_job_id)

    def read_events(self, rank=0):
        """Return the events that the last started command has reached."""
        path = self.directory / f"events-{rank}.log"
        return path.read_text().splitlines() if path.exists() else []

    def open_run(self, run_name):
        return advlens.Run(self.directory / run_name)

    def read_results(self, run_name):
        return read_results(self.directory / run_name)


def require_status(job, expected_status):
    assert job.wait(60) == expected_status, job.read_output()
