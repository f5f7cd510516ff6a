"""Train BERT-tiny with every loss under several seeds, and attack the models with attacks that none was trained on.

    python -m benchmarks.losses DATA OUTPUT_DIRECTORY

Finished runs are skipped. `--stages`, `--losses` and `--seeds` select a part of the work.
"""

import argparse
import itertools
import time
from pathlib import Path
from statistics import fmean

import advlens_cli
from advlens import Run
from callbacks import BUILT_IN

LOSSES = ["standard", "pgd", "freelb", "freelb_plus_plus", "trades"]
WORD_ATTACKS = ["textfooler", "deepwordbug"]
STAGES = ["models", "ensemble", *WORD_ATTACKS, "projection"]
ENSEMBLE_TEXT_COUNT = 300
WORD_ATTACK_TEXT_COUNT = 200

# From a heading to the stage and the scalar of its column, and the scalar's format.
_ACCURACY_COLUMNS = {
    "clean": ("models", "accuracy", ".1%"),
    "ensemble": ("ensemble", "robust_accuracy", ".1%"),
    "TextFooler": ("textfooler", "attack/accuracy", ".1%"),
    "DeepWordBug": ("deepwordbug", "attack/accuracy", ".1%"),
}
_PROJECTION_COLUMNS = {
    "k for 96%": ("projection", "projection/k_for_power_adversarial", ".0f"),
    "its interval's upper end": ("projection", "projection/k_for_power_adversarial_high", ".0f"),
    "area against random": ("projection", "projection/area_keep_random", ".3f"),
    "area against data": ("projection", "projection/area_keep_data", ".3f"),
}


def run_stage(stage: str, loss: str, seed: int, data: str, output_directory: Path) -> None:
    """Train one model or evaluate it, in this process, unless that run is finished."""
    run_directory = output_directory / stage / f"{loss}-seed{seed}"
    if (run_directory / "report.html").exists():
        return
    probes = ["accuracy"]
    if stage == "models":
        config = loss if loss == "standard" else f"losses/{loss}"
        arguments = ["fit", f"--config=configs/{config}.yaml", f"--seed_everything={seed}"]
        arguments += ["--trainer.max_epochs=1", "--trainer.enable_checkpointing=false"]
    else:
        model_directory = output_directory / "models" / run_directory.name
        arguments = ["test", "--config=configs/standard.yaml", f"--model.name={model_directory}"]
    if stage == "ensemble":
        probes.append("robustness")
        arguments += ["--probes.robustness.attack=advlens.AttackEnsemble", "--probes.robustness.other_eps=[]"]
        arguments.append(f"--probes.robustness.samples={ENSEMBLE_TEXT_COUNT}")
    elif stage == "projection":
        probes += ["subspace", "projection"]
    elif stage in WORD_ATTACKS:
        arguments += [f"--config=configs/attack/{stage}.yaml", f"--attack.samples={WORD_ATTACK_TEXT_COUNT}"]
    arguments += [f"--probes.{name}.samples=0" for name in BUILT_IN if name not in probes]
    arguments += [f"--data.source={data}", "--data.max_length=48", "--data.max_train=4000", "--data.max_test=1000"]
    arguments += [f"--run_dir={run_directory}", "--wandb.mode=disabled", "--trainer.enable_progress_bar=false"]
    start_time = time.perf_counter()
    if advlens_cli.run(arguments):
        raise SystemExit(f"{run_directory} failed")
    print(f"{run_directory}: {time.perf_counter() - start_time:.1f} s", flush=True)


def print_table(columns: dict[str, tuple[str, str, str]], losses: list[str], output_directory: Path) -> None:
    """Print each scalar's mean over the finished seeds, and each seed's value, as Markdown."""
    print(f"\n| loss | {' | '.join(columns)} |\n|{'---|' * (1 + len(columns))}")
    for loss in losses:
        cells = [loss]
        for stage, scalar_name, spec in columns.values():
            values = []
            for report_path in sorted((output_directory / stage).glob(f"{loss}-seed*/report.html")):
                values.append(Run(report_path.parent).scalars[scalar_name])
            seed_values = ", ".join(format(value, spec) for value in values)
            cells.append(f"{fmean(values):{spec}} ({seed_values})" if values else "–")
        print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--stages", nargs="*", choices=STAGES, default=STAGES)
    parser.add_argument("--losses", nargs="+", choices=LOSSES, default=LOSSES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    for stage, seed, loss in itertools.product(options.stages, options.seeds, options.losses):
        run_stage(stage, loss, seed, options.data, options.output_directory)
    print_table(_ACCURACY_COLUMNS, options.losses, options.output_directory)
    print_table(_PROJECTION_COLUMNS, options.losses, options.output_directory)


if __name__ == "__main__":
    main()
