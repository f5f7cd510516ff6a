"""The wall-clock time of an audit with every default probe, by the `test` command or by `audit_model`."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal

from jsonargparse import auto_cli

import advlens
from benchmarks.timing import measure_seconds, print_table

_ROOT = Path(__file__).parents[1]
_SCRIPT = """
import sys, advlens, pandas
table = pandas.read_csv(sys.argv[2])
advlens.audit_model(sys.argv[1], table.text, table.get("label"), run_dir=sys.argv[3])
"""

Interface = Literal["command", "library"]


def main(
    source: str = str(_ROOT / "examples" / "sentences.csv"),
    model: str = "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    interfaces: tuple[Interface, ...] = ("command", "library"),
) -> None:
    """Time each interface in a new process, from its start to the written report.

    Args:
        source: A CSV file with the column `text`, and optionally `label`.
        model: The classifier.
        interfaces: Which to time.
    """
    records = []
    for interface in interfaces:
        with tempfile.TemporaryDirectory() as directory:
            arguments = [sys.executable, "-c", _SCRIPT, model, source, directory]
            if interface == "command":
                arguments = [sys.executable, str(_ROOT / "main.py"), "test", "--config=configs/probe.yaml"]
                arguments += [f"--model.name={model}", f"--data.source={source}", f"--run_dir={directory}"]
            seconds, _ = measure_seconds(lambda arguments=arguments: subprocess.run(arguments, check=True))
            run = advlens.Run(directory)
            record = {"interface": interface, "texts": len(run.table("predictions")), "seconds": seconds}
            records.append(record | {"robust accuracy": run.scalars["robust_accuracy"]})
    print_table(records)


if __name__ == "__main__":
    auto_cli(main)
