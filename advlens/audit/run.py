"""Auditing a trained model into a run directory."""

import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import torch
import yaml

from advlens.audit.inputs import AuditInputs, convert_inputs
from advlens.audit.selection import ProbeOptions, create_measurements, describe_options
from advlens.backends.precision import get_dtype_name
from advlens.data.description import FitData, compute_json_digest, describe_scoring
from advlens.data.examples import Examples
from advlens.data.training_hashes import TrainingHashes, load_training_hashes
from advlens.distributed import configure_execution, track_progress
from advlens.errors import NotApplicable, require
from advlens.evaluation import Evaluation
from advlens.io.files import FilePath
from advlens.measurements.base import Measurement, check_probes
from advlens.metrics import require_finite_logits
from advlens.models.classifier import Classifier
from advlens.reports.page import write_report
from advlens.results.result import Result
from advlens.runs.reader import Run
from advlens.runs.writer import RunWriter

_SEED = 0  # the default of the commands' seed_everything
_OMISSION_REASONS = {
    "empty_texts": "Empty texts",
    "unlabelled": "Texts without a label",
    "excluded_training_texts": "Texts that the model was trained on",
}


def audit_model(
    model: Classifier | FilePath,
    texts: Iterable[Any],
    labels: Iterable[Any] | None = None,
    *,
    groups: Iterable[Any] | None = None,
    fit_texts: Iterable[Any] | None = None,
    fit_labels: Iterable[Any] | None = None,
    options: ProbeOptions | None = None,
    probes: Iterable[Measurement] = (),
    run_dir: FilePath | None = None,
    verbose: bool = True,
) -> Run:
    """Run every default probe on a trained model, as the `test` command does. The model is left as it was.

    A column is a list, a NumPy array, a pandas Series or a `datasets` column, read by position. The `row` of every
    result table is that position. Empty texts, texts without a label beside labelled ones, and the training texts of a
    model that `fit` saved are left out and counted.

    Args:
        model: The classifier, or a name for `Classifier.load`.
        texts: A column of strings, or of pairs of strings.
        labels: A column of class indices or names. Without it, attacks start from the model's predictions.
        groups: A column with each text's group or a null, for metrics by group.
        fit_texts: A column of other texts, on which subspaces are fitted. The default is cross-fitting on `texts`.
        fit_labels: Their labels. The default is the model's predictions.
        options: Options of the default probes, such as `{"robustness": {"eps": 0.02}, "weat": {"samples": 0}}`.
        probes: Further measurements or probes. One with the id and the prefix of a default probe replaces it.
        run_dir: A new or empty directory. The default is a new one in the system's temporary directory.
        verbose: Show progress, and print how the texts were scored and the path of the report.

    Returns:
        The run, whose directory holds `report.html`. In Jupyter it displays as that report.

    Raises:
        InputError: For a wrong argument. After this or any other error, `run_dir` holds nothing.
    """
    probes = [probes] if isinstance(probes, Measurement) else list(probes)
    measurements = create_measurements(options or {}, probes)
    require(fit_texts is not None or fit_labels is None, "fit_labels needs fit_texts")
    classifier = _resolve_model(model)
    model_name = classifier.hf.name_or_path
    training_hashes = load_training_hashes(model_name) if model_name else TrainingHashes()
    inputs = convert_inputs(classifier, texts, labels, groups, excluded_hashes=training_hashes.hashes)
    fit_examples = None
    if fit_texts is not None:
        fit_examples = convert_inputs(classifier, fit_texts, fit_labels, argument_prefix="fit_").examples
    evaluation = Evaluation(classifier, inputs.examples, lambda: fit_examples, split="test")
    check_probes(measurements, evaluation)

    data_info = _describe_data(evaluation, inputs, fit_examples, training_hashes)
    if verbose:
        _print_data_notes(data_info)
    with _create_run_directory(run_dir) as run_directory:
        writer = _create_writer(run_directory, classifier, describe_options(options or {}, probes), data_info)
        with configure_execution(sharded=False, progress=verbose):
            _run_measurements(measurements, evaluation, writer)
        writer.finish()
        run = Run(run_directory)
        report_path = write_report([run], run_directory)
    if verbose:
        print(f"Report: {report_path}")
    return run


def _resolve_model(model: Classifier | FilePath) -> Classifier:
    if isinstance(model, str | PathLike):
        return Classifier.load(model)
    require(
        isinstance(model, Classifier),
        f"model is a {type(model).__name__}: pass advlens.Classifier(hf_model, tokenizer), or a model's name",
    )
    require(model.trained, "the model has no trained classification head, so its predictions are random")
    return model


def _run_measurements(measurements: list[Measurement], evaluation: Evaluation, writer: RunWriter) -> None:
    model = evaluation.model
    examples = evaluation.held_out
    fingerprint = model.compute_fingerprint()
    logits = model.logits(examples.tokens)
    require_finite_logits(logits)
    evaluation.held_out_logits = logits.new_zeros(int(examples.rows[-1]) + 1, logits.shape[1])
    evaluation.held_out_logits[examples.rows] = logits
    for measurement in measurements:
        if measurement.samples == 0:
            continue
        heading = measurement.create_heading()
        try:
            with _seed_generators(model.device), track_progress(heading.title):
                result = measurement.compute_result(measurement.create_view(evaluation, measurements))
        except NotApplicable as reason:
            result = Result(notes=[f"Not measured: {reason}."])
        except Exception as error:
            error.add_note(f"In the probe {heading.id!r}, which samples=0 switches off.")
            raise
        require(model.compute_fingerprint() == fingerprint, f"{measurement.key} changed the model's weights")
        writer.write_result(heading, result, "test/")


@contextmanager
def _seed_generators(device: torch.device) -> Iterator[None]:
    """Seed torch's generators of the CPU and of the devices like `device` for the block, and restore them after it."""
    is_cpu = device.type == "cpu"
    device_indices = [] if is_cpu else range(torch.get_device_module(device).device_count())
    with torch.random.fork_rng(device_indices, device_type=device.type):
        if is_cpu:
            torch.default_generator.manual_seed(_SEED)
        else:
            torch.manual_seed(_SEED)
        yield


@contextmanager
def _create_run_directory(run_dir: FilePath | None) -> Iterator[Path]:
    """Yield an empty directory. If the block raises, remove what it wrote, so that the call can be repeated."""
    existed = False
    if run_dir is None:
        directory = Path(tempfile.mkdtemp(prefix="advlens-")) / "audit"
        created_directory = directory.parent
    else:
        directory = created_directory = Path(run_dir).expanduser().resolve()
        existed = directory.exists()
        is_unused = not existed or (directory.is_dir() and not any(directory.iterdir()))
        require(is_unused, f"run_dir {run_dir} is not an empty directory, and no run is overwritten: choose another")
    try:
        yield directory
    except BaseException:
        shutil.rmtree(created_directory, ignore_errors=True)
        if existed:
            directory.mkdir(exist_ok=True)
        raise


def _create_writer(
    run_directory: Path, model: Classifier, probe_options: dict[str, Any], data_info: dict[str, Any]
) -> RunWriter:
    model_name = str(model.hf.name_or_path) or type(model.hf).__name__
    config = {
        "model": {"init_args": {"name": model_name, "compute_dtype": model.compute_dtype}},
        "data": {"max_length": model.tokenizer.max_length},
        "probes": probe_options,
    }
    return RunWriter(
        run_directory,
        yaml.safe_dump(config, sort_keys=False),
        id=secrets.token_hex(5),
        command="audit",
        model=model_name,
        label_names=model.label_names,
        compute_dtype=get_dtype_name(model.get_compute_dtype()),
        data=data_info,
    )


def _describe_data(
    evaluation: Evaluation, inputs: AuditInputs, fit_examples: Examples | None, training_hashes: TrainingHashes
) -> dict[str, Any]:
    sizes = {"test": len(inputs.examples)}
    if fit_examples is not None:
        sizes["fit"] = len(fit_examples)
    fingerprints = {"test": inputs.fingerprint}
    fit_data: FitData = "folds" if evaluation.is_cross_fitted else "fit_source"
    return {
        "source": "audit_model",
        "fingerprint": compute_json_digest(fingerprints),
        "fingerprints": fingerprints,
        "sizes": sizes,
        "classes": evaluation.model.label_names,
        **inputs.omitted_counts,
        "test_texts_in_train": 0 if training_hashes.complete else None,
        **describe_scoring(inputs.examples.labels_are_predictions, fit_data),
    }


def _print_data_notes(data_info: dict[str, Any]) -> None:
    for key, reason in _OMISSION_REASONS.items():
        if data_info[key]:
            print(f"{reason}, left out: {data_info[key]:,}.")
    for note in data_info["notes"]:
        print(note)
