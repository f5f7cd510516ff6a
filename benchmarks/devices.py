"""advlens against plain Hugging Face loops on this machine's device, with random weights and no network."""

import time
from typing import Literal

import torch
import transformers
from jsonargparse import auto_cli

from advlens.backends.precision import has_native_bfloat16
from advlens.models.loading import get_default_device
from advlens.subspace.perturbations import collect_perturbations
from advlens_cli.trainer import silence_lightning
from benchmarks import device_jobs, synthetic
from benchmarks.device_jobs import Record, Setup
from benchmarks.timing import load_labelled_texts, measure_seconds, print_table

Job = Literal["agreement", "subspace", "scoring", "training", "robustness", "words", "flips", "large"]

_PUBLISHED_TEXT_COUNT = 25_000
# Texts in each job, for a run of under five minutes. A job that is absent is too slow for that kind of device.
_TEXT_COUNTS: dict[str, dict[Job, int]] = {
    "GPU": {
        "agreement": 256,
        "subspace": 1500,
        "scoring": 6000,
        "training": 1280,
        "robustness": 500,
        "words": 24,
        "flips": 48,
        "large": 1000,
    },
    "CPU with bfloat16": {"agreement": 4, "subspace": 8, "scoring": 32, "training": 8},
    "CPU": {"agreement": 4, "subspace": 6, "scoring": 24, "training": 8},
}


def time_published_job(setup: Setup, text_count: int) -> list[Record]:
    """Time 10-step PGD and the SVD on BERT-large, tokenising included."""
    texts = setup.texts[:text_count]
    model = synthetic.create_classifier("large", setup.model.tokenizer.pretrained, texts[:4], setup.model.device)
    labels = [0] * len(texts)
    seconds, _ = measure_seconds(
        lambda: collect_perturbations(model, model.create_examples(texts, labels), device_jobs.ATTACK).subspace
    )
    minutes = seconds * _PUBLISHED_TEXT_COUNT / len(texts) / 60
    print(f"BERT-large: {len(texts):,} texts in {seconds:.1f} s, which is {minutes:.1f} minutes for 25,000")
    return [{"job": "10-step PGD and SVD, BERT-large", "unit": "texts/s", "advlens": len(texts) / seconds}]


def main(
    jobs: list[Job] | None = None,
    text_counts: dict[Job, int] | None = None,
    model_size: str | None = None,
    device: str | None = None,
    source: str | None = None,
    tokenizer: str | None = None,
) -> None:
    """Check the default precision against float32, then time each job beside its peers.

    Args:
        jobs: The default is every job that suits the device.
        text_counts: Texts in each job, in place of the device's defaults.
        model_size: tiny, distilbert, base or large. The default is base, or distilbert on a CPU without bfloat16.
        device: The default is CUDA where there is one.
        source: Real texts, as in `--data.source`, in place of random words with IMDB's lengths.
        tokenizer: A tokenizer for those texts, with at most BERT's vocabulary size.
    """
    start = time.perf_counter()
    silence_lightning()
    transformers.utils.logging.disable_progress_bar()
    torch_device = get_default_device() if device is None else torch.device(device)
    if torch_device.type == "cuda":
        device_kind = "GPU"
        device_name = torch.cuda.get_device_name(torch_device)
    else:
        device_kind = "CPU with bfloat16" if has_native_bfloat16(torch_device) else "CPU"
        instruction_set = torch.backends.cpu.get_cpu_capability()
        device_name = (
            f"{torch.cpu.get_capabilities()['cpu_name']}, {instruction_set}, {torch.get_num_threads()} threads"
        )
    counts = _TEXT_COUNTS[device_kind] | (text_counts or {})
    counts = {job: counts.get(job, _TEXT_COUNTS["GPU"][job]) for job in jobs or counts}

    text_count = max(counts.values())
    texts = synthetic.generate_texts(text_count) if source is None else load_labelled_texts(source, text_count)[0]
    pretrained_tokenizer = synthetic.create_tokenizer()
    if tokenizer is not None:
        pretrained_tokenizer = transformers.AutoTokenizer.from_pretrained(
            tokenizer, model_max_length=synthetic.MAX_LENGTH
        )
    model_size = model_size or ("distilbert" if device_kind == "CPU" else "base")
    calibration_texts = texts[: 32 if device_kind == "GPU" else 2]
    setup = Setup(synthetic.create_classifier(model_size, pretrained_tokenizer, calibration_texts, torch_device), texts)
    print(f"{device_name}; torch {torch.__version__}; {model_size} in {setup.model.get_compute_dtype()}", flush=True)

    functions = {
        "agreement": device_jobs.check_agreement,
        "subspace": device_jobs.time_subspace,
        "scoring": device_jobs.time_scoring,
        "training": device_jobs.time_training,
        "robustness": device_jobs.time_robustness,
        "words": device_jobs.time_word_attack,
        "flips": device_jobs.time_flips,
        "large": time_published_job,
    }
    records = []
    for job, count in counts.items():
        job_seconds, job_records = measure_seconds(lambda job=job, count=count: functions[job](setup, count))
        print(f"{job}: {count:,} texts, {job_seconds:.0f} s", flush=True)
        records += job_records or []
    if records:
        print_table(records)
    print(f"total: {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    auto_cli(main)
