"""One epoch of standard training against `transformers.Trainer`, and of PGD training against a plain loop."""

import tempfile
from typing import Any

import datasets
import torch
import transformers
from jsonargparse import auto_cli
from lightning.pytorch import Trainer, seed_everything

import advlens
from advlens_cli.trainer import silence_lightning
from benchmarks.plain_loops import train_plain_epoch
from benchmarks.timing import TINY, iterate_sorted_batches, measure_seconds, print_table
from datamodules import TextDataModule
from lightning_modules import PGDClassifier, StandardClassifier

LEARNING_RATE = 5e-4
BATCH_SIZE = 32
WARMUP = 0.06
ATTACK = advlens.PGD(eps=0.02, steps=3)


def train_with_advlens(module: StandardClassifier, data: TextDataModule) -> Any:
    disabled = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    Trainer(max_epochs=1, gradient_clip_val=1.0, limit_val_batches=0, devices=1, **disabled).fit(module, data)
    return module.classifier


def train_with_trainer(model: Any, texts: list[str], labels: list[int]) -> Any:
    tokenizer = model.tokenizer.pretrained
    encoded = tokenizer(texts, truncation=True, max_length=model.tokenizer.max_length)
    settings = transformers.TrainingArguments(
        tempfile.mkdtemp(),
        num_train_epochs=1,
        per_device_train_batch_size=BATCH_SIZE,
        learning_rate=LEARNING_RATE,
        weight_decay=0.01,
        warmup_steps=int(WARMUP * len(texts) / BATCH_SIZE),
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        train_sampling_strategy="group_by_length",
    )
    dataset = datasets.Dataset.from_dict({**encoded, "label": labels})
    transformers.Trainer(model.hf, settings, train_dataset=dataset, processing_class=tokenizer).train()
    return model


def train_with_plain_pgd(model: Any, texts: list[str], labels: list[int]) -> Any:
    batches = iterate_sorted_batches(model, texts, BATCH_SIZE)
    label_tensor = torch.tensor(labels, device=model.device)
    train_plain_epoch(model.hf, batches, label_tensor, LEARNING_RATE, ATTACK, torch.float32)
    return model


def get_split(data: TextDataModule, split: str) -> tuple[list[str], list[int]]:
    table = data.tables[split]
    return list(table.text), [data.classes.names.index(label) for label in table.label]


def main(model: str = TINY, source: str = "demo", texts: int = 4000, max_length: int = 256) -> None:
    """Time each path in float32, loading its model and tokenising included."""
    silence_lightning()
    datasets.config.HF_DATASETS_CACHE = tempfile.mkdtemp()
    data = TextDataModule(source, max_length=max_length, max_train=texts, max_test=2000, batch_size=BATCH_SIZE)
    data.setup("fit")
    training_split = get_split(data, "train")
    test_texts, test_labels = get_split(data, "test")

    def load_model() -> Any:
        return advlens.Classifier.load(model, max_length, classes=len(data.classes.names))

    options = {"name": model, "learning_rate": LEARNING_RATE}
    pgd_options = {"attack": ATTACK, "clean_start": 0, "ramp": 0, **options}
    paths = {
        "standard, advlens": lambda: train_with_advlens(StandardClassifier(**options), data),
        "standard, transformers.Trainer": lambda: train_with_trainer(load_model(), *training_split),
        "PGD, advlens": lambda: train_with_advlens(PGDClassifier(**pgd_options), data),
        "PGD, plain loop": lambda: train_with_plain_pgd(load_model(), *training_split),
    }
    records: list[dict[str, Any]] = []
    for name, train in paths.items():
        seed_everything(0, verbose=False)
        seconds, trained_model = measure_seconds(train)
        ratio = 1.0 if name.endswith("advlens") else seconds / records[-1]["seconds"]
        accuracy = float((trained_model.logits(test_texts).argmax(1) == torch.tensor(test_labels)).float().mean())
        records.append({"path": name, "seconds": seconds, "advlens is faster by": ratio, "accuracy": accuracy})
    print_table(records)


if __name__ == "__main__":
    auto_cli(main)
