"""The `features` command."""

import copy
import shutil
from pathlib import Path
from typing import Literal

from lightning.pytorch import Trainer, seed_everything

from advlens.backends.precision import get_dtype_name
from advlens.data.embedding_dataset import StoredDataset, estimate_stored_bytes
from advlens.errors import require
from advlens.features.dataset_results import build_datasets_result
from advlens.features.datasets import FeatureDatasets
from advlens.features.frankenstein import Frankenstein
from advlens.features.gaussians import Gaussians
from advlens.features.tradeoff import Tradeoff
from advlens.io.configs import flatten_config
from advlens.models.classifier import Classifier
from advlens.results.result import Result
from advlens.runs.reader import Run
from advlens.runs.section import Section
from advlens_cli.options import create_command_parser
from advlens_cli.recording import CommandContext, finish_run
from advlens_cli.trainer import silence_lightning
from callbacks.progress_bar import TrainingProgress
from datamodules import TextDataModule
from lightning_modules import StandardClassifier

ExperimentName = Literal["tradeoff", "gaussians", "datasets", "frankenstein"]

_TITLES = {
    "tradeoff": "Accuracy against robustness",
    "gaussians": "Mismatched metrics",
    "datasets": "Feature datasets",
    "frankenstein": "Words against features",
}


def run(command: str, options: list[str]) -> int:
    """Run one experiment with the command-line `options`, and return the exit status."""
    parser = create_command_parser(command, "Separate robust from non-robust features.")
    parser.add_argument("--experiment", type=ExperimentName, required=True, help="The experiment to run.")
    parser.add_argument("--standard", type=str, default="runs/standard", help="For text: a run of standard training.")
    parser.add_argument("--robust", type=str, default="runs/robust", help="For text: a run of adversarial training.")
    parser.add_class_arguments(TextDataModule, "data")
    parser.add_class_arguments(Tradeoff, "tradeoff")
    parser.add_class_arguments(Gaussians, "gaussians")
    parser.add_class_arguments(FeatureDatasets, "datasets")
    parser.add_class_arguments(Frankenstein, "frankenstein")
    context = CommandContext(command, parser, options)

    name = context.options.experiment
    if name == "datasets":
        result = _run_datasets(context)
    elif name == "frankenstein":
        result = _run_frankenstein(context)
    else:
        experiment = context.options[name]
        context.start(name, seed=experiment.seed)
        with context.run_job(name):
            result = experiment.compute_result()
    context.recorder.publish_result(Section(_TITLES[name], id=name), result)
    return finish_run(context.recorder)


def _load_models_and_data(context: CommandContext, stage: str) -> dict[str, Classifier]:
    """Load the standard and the robust model, and set up `context.options.data` for them."""
    options = context.options
    data = options.data
    standard_model = Classifier.load(options.standard, data.max_length)
    robust_model = Classifier.load(options.robust, data.max_length)
    shared_properties = {
        "max_length": (standard_model.tokenizer.max_length, robust_model.tokenizer.max_length),
        "embedding shape": (tuple(standard_model.table.shape), tuple(robust_model.table.shape)),
        "labels": (standard_model.label_names, robust_model.label_names),
        "tokenizer": (standard_model.tokenizer.fingerprint[:12], robust_model.tokenizer.fingerprint[:12]),
    }
    for name, (standard_value, robust_value) in shared_properties.items():
        require(
            standard_value == robust_value,
            f"the standard and the robust model must have the same {name}, got {standard_value} and {robust_value}",
        )

    data.max_length = standard_model.tokenizer.max_length
    data.exclude_training_texts([options.standard, options.robust])
    data.setup(stage)
    data.bind(standard_model)
    for message in data.get_messages():
        print(message)
    return {"standard": standard_model, "robust": robust_model}


def _run_frankenstein(context: CommandContext) -> Result:
    models = _load_models_and_data(context, "test")
    data = context.options.data
    compute_dtype = get_dtype_name(models["standard"].get_compute_dtype())
    context.start("frankenstein", data=data.describe(), compute_dtype=compute_dtype)
    test_examples = data.examples("test").sample(None)  # stratified, so the report's examples cover every class
    with context.run_job([model.compute_fingerprint() for model in models.values()]):
        return context.options.frankenstein.compute_result(models, test_examples)


def _run_datasets(context: CommandContext) -> Result:
    models = _load_models_and_data(context, "fit")
    standard_model = models["standard"]
    study: FeatureDatasets = context.options.datasets
    data = context.options.data
    training_examples = data.examples("train")
    test_examples = data.examples("test")
    encoder = study.encoder or _read_encoder_name(context.options.standard)
    specs = study.create_specs(training_examples, len(standard_model.label_names))
    dataset_bytes = estimate_stored_bytes(training_examples.tokens, standard_model.table)
    print(f"The {len(specs)} datasets take {len(specs) * dataset_bytes / 2**20:,.0f} MiB.")

    compute_dtype = get_dtype_name(standard_model.get_compute_dtype())
    run_directory = context.start("datasets", seed=study.seed, data=data.describe(), compute_dtype=compute_dtype)
    output_directory = run_directory / "datasets"
    missing_count = sum(not (output_directory / spec.name).exists() for spec in specs)
    free_bytes = shutil.disk_usage(run_directory).free
    require(
        free_bytes > missing_count * dataset_bytes,
        f"the disk of {run_directory} has only {free_bytes / 2**20:,.0f} MiB free: lower data.max_train",
    )

    silence_lightning()
    evaluations = {}
    for spec in specs:
        source_model = models[spec.source]
        dataset_directory = output_directory / spec.name
        if not dataset_directory.exists():
            provenance = {"model": Path(context.options[spec.source]).name, "data": data.describe()}
            with context.run_job(spec.name):
                study.build_dataset(spec, source_model, dataset_directory, provenance)
        dataset = StoredDataset(dataset_directory)
        print(f"Training on {spec.name}", flush=True)
        new_model = _train_new_model(study, encoder, data, dataset, run_directory).to(source_model.device)
        with context.run_job([spec.name, new_model.compute_fingerprint()]):
            evaluations[spec.name] = study.evaluate_dataset(dataset, source_model, new_model, test_examples)
    return build_datasets_result(study, evaluations, test_examples.chance)


def _read_encoder_name(run_directory: str) -> str:
    """Return the name of the pretrained model from which the run in `run_directory` started."""
    require(
        (Path(run_directory).expanduser() / "run.json").is_file(),
        f"{run_directory} is not a run directory, so its pretrained model is unknown: set datasets.encoder",
    )
    return flatten_config(Run(run_directory).config)["model.name"]


def _train_new_model(
    study: FeatureDatasets, encoder: str, data: TextDataModule, dataset: StoredDataset, run_directory: Path
) -> Classifier:
    seed_everything(study.seed, verbose=False)
    module = StandardClassifier(encoder, study.learning_rate)
    module.trains_in_compute_dtype = True
    stored_data = copy.copy(data)
    stored_data.stored = dataset
    stored_data.seed = study.seed
    trainer = Trainer(
        max_epochs=study.epochs,
        gradient_clip_val=1.0,
        devices=1,
        limit_val_batches=0,
        callbacks=[TrainingProgress()],
        default_root_dir=run_directory,  # under SLURM, Lightning resumes from checkpoints in this directory
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
    )
    trainer.fit(module, stored_data)
    return module.classifier
