"""Probes in a user's own LightningModule and Trainer."""

import os
import random
import re
import subprocess
import sys
from functools import cache, partial

import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import transformers
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger, WandbLogger
from torch.utils.data import DataLoader, IterableDataset

import advlens
from advlens import InputError, Result
from advlens.reports.comparison import group_by_seed
from advlens.words.run_models import load_run_model
from callbacks import BUILT_IN, AccuracyProbe, Probe, ProjectionProbe, RunRecorder, SubspaceProbe
from callbacks.batches import read_batch
from callbacks.records import create_examples
from tests.samples import ROOT, TINY, run_command
from tests.stored_runs import DATA_DIRECTORY
from tests.tiny_models import WORDS, create_tiny_model, create_tiny_tokenizer
from tests.wandb_logs import read_wandb_bytes, read_wandb_history

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MAX_LENGTH = 9


@cache
def get_tokenizer():
    return create_tiny_tokenizer()


def generate_rows(count, seed):
    rng = random.Random(seed)
    return [(" ".join(rng.choices(WORDS, k=rng.randint(4, 10))), index % 3) for index in range(count)]


TRAINING_ROWS, VALIDATION_ROWS, TEST_ROWS = generate_rows(14, 0), generate_rows(9, 1), generate_rows(7, 2)


def tokenize(*segments):
    options = {"padding": True, "truncation": True, "max_length": MAX_LENGTH, "return_tensors": "pt"}
    return get_tokenizer()(*map(list, segments), **options)


def collate(rows, pack=lambda texts, labels: {**tokenize(texts), "labels": labels}):
    texts, labels = zip(*rows, strict=True)
    return pack(texts, torch.tensor(labels))


def create_loader(rows, collate_fn=collate, **options):
    return DataLoader(rows, batch_size=4, collate_fn=collate_fn, **options)


def create_trainer(*callbacks, **options):
    defaults = {"max_epochs": 1, "logger": False, "accelerator": "cpu", "enable_checkpointing": False}
    defaults |= {"enable_progress_bar": False, "enable_model_summary": False}
    return L.Trainer(callbacks=list(callbacks), **defaults | options)


def split_dict(batch):
    return {name: value for name, value in batch.items() if name != "labels"}, batch["labels"]


class UserModule(L.LightningModule):
    def __init__(self, unpack=split_dict, family="bert"):
        super().__init__()
        self.network = create_tiny_model(family).train()
        self.tokenizer = get_tokenizer()
        self.unpack = unpack

    def forward(self, **inputs):
        return self.network(**inputs).logits

    def training_step(self, batch, batch_idx):
        inputs, labels = self.unpack(batch)
        return F.cross_entropy(self(**inputs), labels)

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("val/loss", UserModule.training_step(self, batch, batch_idx), batch_size=1)

    def test_step(self, batch, batch_idx, dataloader_idx=0):
        self(**self.unpack(batch)[0])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


class CapturingProbe(Probe):
    """Keeps the held-out examples and their logits in the order of their rows, and disturbs what it can."""

    def measure(self, evaluation):
        torch.rand(1), random.random()
        order = evaluation.examples().rows.argsort()
        self.examples = evaluation.examples()[order]
        self.logits = evaluation.logits()[order]
        self.training = evaluation.training()
        evaluation.model.train()
        texts = pd.DataFrame({"text": self.examples.texts})
        return Result({"count": len(order)}, {"texts": texts}, label_columns={"texts": ["text"]})


class Stream(IterableDataset):
    """Shuffles with a generator of its own, so that one further iteration would change every later epoch."""

    def __init__(self, rows):
        self.rows = rows
        self.generator = random.Random(0)

    def __iter__(self):
        return iter(self.generator.sample(self.rows, len(self.rows)))


def compute_module_logits(module, rows):
    with torch.no_grad():
        return module.eval()(**split_dict(collate(rows))[0])


def split_pair(texts):
    return [text[:1] for text in texts], texts


def pack_tensors(texts, labels):
    encoding = tokenize(*split_pair(texts))
    return encoding["input_ids"], encoding["token_type_ids"], encoding["attention_mask"], labels


LAYOUTS = {
    "label and index": (
        lambda texts, labels: {"idx": labels * 0, "label": labels, "group": labels % 2, **tokenize(texts)},
        lambda batch: ({name: batch[name] for name in ("input_ids", "attention_mask")}, batch["label"]),
    ),
    "encoding": (lambda texts, labels: (tokenize(texts), labels), tuple),
    "tensors of pairs": (
        pack_tensors,
        lambda batch: (dict(zip(("input_ids", "token_type_ids", "attention_mask"), batch, strict=False)), batch[3]),
    ),
    "texts": (lambda texts, labels: (labels, texts), lambda batch: (tokenize(batch[1]), batch[0])),
    "text pairs": (lambda texts, labels: (*split_pair(texts), labels), lambda batch: (tokenize(*batch[:2]), batch[2])),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_probes_see_the_logits_and_labels_of_the_module(layout):
    pack, unpack = LAYOUTS[layout]
    module = UserModule(unpack)
    probe = CapturingProbe()
    create_trainer(probe).validate(module, create_loader(VALIDATION_ROWS, partial(collate, pack=pack)), verbose=False)
    inputs, labels = unpack(collate(VALIDATION_ROWS, pack))
    torch.testing.assert_close(probe.logits, module.eval()(**inputs), atol=1e-4, rtol=1e-4)
    assert probe.examples.labels.tolist() == labels.tolist()
    assert probe.examples.groups == (list("010010010") if layout == "label and index" else None)
    assert isinstance(probe.examples.texts[0], tuple) == ("pairs" in layout)
    retokenized = advlens.Classifier(module.network, module.tokenizer, MAX_LENGTH).tokenize(probe.examples.texts)
    assert torch.equal(retokenized.ids, probe.examples.tokens.ids)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (["north", None, "North", "north"], ["north", None, "north", "north"]),
        (torch.tensor([1, torch.nan, 2, 2]), ["1", None, "2", "2"]),
    ],
)
def test_the_groups_of_a_batch_are_read_as_those_of_a_file(groups, expected):
    module = UserModule()
    classifier = advlens.Classifier(module.network, module.tokenizer, MAX_LENGTH)
    batch = read_batch({"text": ["film"] * 4, "label": [0, 1, 0, 1], "group": groups}, classifier.label_names)
    assert create_examples(batch.convert_to_records(classifier), classifier.tokenizer).groups == expected


@pytest.mark.parametrize("precision", ["32-true", pytest.param("bf16-mixed", marks=pytest.mark.slow)])
def test_training_is_unchanged_bit_for_bit(precision):
    def train(*probes):
        L.seed_everything(0, verbose=False)
        module = UserModule()
        module.network.dropout.eval()
        shuffled = create_loader(TRAINING_ROWS, shuffle=True, generator=torch.Generator().manual_seed(0))
        loaders = {"first": shuffled, "second": create_loader(Stream(TRAINING_ROWS))}
        step = module.training_step
        module.training_step = lambda batch, batch_idx: step(batch["first"], 0) + step(batch["second"], 0)
        trainer = create_trainer(*probes, max_epochs=2, precision=precision, num_sanity_val_steps=0)
        trainer.fit(module, loaders, create_loader(VALIDATION_ROWS, shuffle=True))
        modes = [submodule.training for submodule in module.modules()]
        return module.state_dict(), (modes, float(torch.rand(1)), random.random()), trainer.callback_metrics

    expected_weights, expected_state, _ = train()
    weights, state, metrics = train(SubspaceProbe(steps=1), CapturingProbe())
    torch.testing.assert_close(weights, expected_weights, atol=0, rtol=0)
    assert state == expected_state
    assert metrics["val/count"] == len(VALIDATION_ROWS)
    assert metrics["val/subspace/effective_rank"] > 1


class OwnHead(UserModule):
    def __init__(self):
        super().__init__()
        self.network = self.network.base_model
        self.head = torch.nn.Linear(32, 3)

    def forward(self, **inputs):
        return self.head(self.network(**inputs).last_hidden_state[:, 0])


class ExtraWeight(UserModule):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(3))


class FlippedForward(UserModule):
    def forward(self, **inputs):
        return super().forward(**inputs).flip(1)


class OwnPooling(UserModule):
    def forward(self, **inputs):
        return self.network.classifier(self.network.bert(**inputs).last_hidden_state.mean(1))


class ShiftedStep(UserModule):
    def training_step(self, batch, batch_idx):
        inputs, labels = self.unpack(batch)
        return F.cross_entropy(self(**inputs) + torch.tensor([0.0, 0.0, 1.0]), labels)


def create_module_without_tokenizer():
    module = UserModule()
    del module.tokenizer
    return module


@pytest.mark.parametrize(
    ("create_module", "message"),
    [
        (OwnHead, "no classification head: define compute_probe_logits"),
        (ExtraWeight, "a weight of its own, scale: define compute_probe_logits.*probed_submodule = 'network'"),
        (FlippedForward, "forward returns other logits.*compute_probe_logits"),
        (OwnPooling, "does not call its BertForSequenceClassification"),
        (ShiftedStep, "the loss of ShiftedStep is computed from other logits"),
        (create_module_without_tokenizer, "add self.tokenizer"),
        (lambda: UserModule(lambda batch: (split_dict(batch)[0], 2 - batch["labels"])), "other labels"),
        (lambda: UserModule(lambda batch: ({"input_ids": batch["input_ids"]}, batch["labels"])), "pass attention_mask"),
    ],
)
def test_a_broken_contract_is_refused_before_any_weight_changes(create_module, message, tmp_path):
    module = create_module()
    weights = {name: weight.clone() for name, weight in module.state_dict().items()}
    with pytest.raises(InputError, match=message):
        create_trainer(SubspaceProbe(), RunRecorder(tmp_path / "run")).fit(module, create_loader(TRAINING_ROWS))
    torch.testing.assert_close(module.state_dict(), weights, atol=0, rtol=0)
    assert not any("forward" in vars(submodule) for submodule in module.modules())
    assert not (tmp_path / "run").exists()


def test_forward_is_checked_if_the_step_does_not_run_the_model():
    def run_test(module):
        module.test_step = lambda batch, batch_idx: None
        return create_trainer(CapturingProbe()).test(module, create_loader(TEST_ROWS), verbose=False)

    assert run_test(UserModule()) == [{"test/count": len(TEST_ROWS)}]
    with pytest.raises(InputError, match="forward returns other logits"):
        run_test(FlippedForward())


def test_options_and_validation_batches_are_checked_before_training():
    unreadable_loader = create_loader(VALIDATION_ROWS, lambda rows: {"features": torch.ones(len(rows), 5)})
    for probe, loader, message in [
        (SubspaceProbe(top_k=33), create_loader(VALIDATION_ROWS), "top_k must be from 1"),
        (SubspaceProbe(), unreadable_loader, r"features: shape \(2, 5\).*read_probe_batch"),
    ]:
        trainer = create_trainer(probe, num_sanity_val_steps=0)
        with pytest.raises(InputError, match=message):
            trainer.fit(UserModule(), create_loader(TRAINING_ROWS), loader)
        assert trainer.global_step == 0


def test_a_declared_head_and_batch_reader_are_probed():
    class Declared(OwnHead):
        probed_dataloader_idx = 1

        def compute_probe_logits(self, inputs):
            return self(**inputs)

        def read_probe_batch(self, batch):
            return {**batch, "labels": 2 - batch["labels"]}

    module = Declared()
    probe = CapturingProbe()
    loaders = [create_loader(VALIDATION_ROWS), create_loader(TEST_ROWS)]
    metrics, _ = create_trainer(SubspaceProbe(steps=1), probe).test(module, loaders, verbose=False)
    torch.testing.assert_close(probe.logits, compute_module_logits(module, TEST_ROWS), atol=1e-4, rtol=1e-4)
    assert probe.examples.labels.tolist() == [2 - label for _, label in TEST_ROWS]
    assert metrics["test/subspace/effective_rank"] > 1


def test_without_a_validation_loader_no_training_text_is_scored():
    trainer = create_trainer(AccuracyProbe(), SubspaceProbe(steps=1), ProjectionProbe())
    with pytest.warns(UserWarning, match="no validation loader"):
        trainer.fit(UserModule(), create_loader(Stream(TRAINING_ROWS)))
    assert {name.split("/")[1] for name in trainer.callback_metrics} == {"subspace"}


def test_a_metric_that_the_module_logs_keeps_its_value(tmp_path):
    class LoggingModule(UserModule):
        def on_test_epoch_end(self):
            self.log("test/accuracy", 7.0, prog_bar=True)

        def validation_step(self, batch, batch_idx):
            self.log("val/accuracy", 7.0, batch_size=1)

    checkpoint = ModelCheckpoint(tmp_path, monitor="val/f1", mode="max")
    logger = CSVLogger(tmp_path)
    trainer = create_trainer(
        EarlyStopping("val/f1"), AccuracyProbe(), checkpoint, logger=logger, enable_checkpointing=True
    )
    module = LoggingModule()
    trainer.fit(module, create_loader(TRAINING_ROWS), create_loader(VALIDATION_ROWS))
    assert trainer.callback_metrics["val/accuracy"] == 7
    assert checkpoint.best_model_score == trainer.callback_metrics["val/f1"]
    trainer.test(module, create_loader(TEST_ROWS), verbose=False)
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv").mean()
    assert logged["test/accuracy"] == logged["val/accuracy"] == 7
    assert logged["test/f1"] == pytest.approx(float(trainer.callback_metrics["test/f1"]))


class UserDataModule(L.LightningDataModule):
    def __init__(self):
        super().__init__()
        self.text_encoder = get_tokenizer()

    def train_dataloader(self):
        return create_loader(TRAINING_ROWS, shuffle=True)

    def val_dataloader(self):
        return create_loader(VALIDATION_ROWS)

    def test_dataloader(self):
        return create_loader(TEST_ROWS)


def test_a_run_directory_follows_fit_and_test_and_is_never_overwritten(tmp_path):
    module = create_module_without_tokenizer()
    probe = CapturingProbe()
    trainer = create_trainer(probe, RunRecorder(tmp_path))
    trainer.fit(module, UserDataModule())
    validated = advlens.Run(tmp_path)
    assert validated.scalars["count"] == len(VALIDATION_ROWS)
    assert (tmp_path / "report.html").exists()

    trainer.test(module, UserDataModule(), verbose=False)
    tested = advlens.Run(tmp_path)
    assert tested.metrics == {"val/count": len(VALIDATION_ROWS), "test/count": len(TEST_ROWS)}
    assert (tested.info["state"], tested.info["command"]) == ("finished", "fit")
    assert None is not validated.split_fingerprint != tested.split_fingerprint
    assert len(probe.training) == len(TRAINING_ROWS)
    with pytest.raises(InputError, match="never overwritten"):
        create_trainer(probe, RunRecorder(tmp_path)).fit(module, UserDataModule())


@pytest.mark.slow
def test_only_runs_with_the_same_probe_options_are_seeds_of_one_experiment(tmp_path):
    runs = []
    for seed, eps in enumerate(np.array([0.05, 0.05, 0.5])):
        L.seed_everything(seed, verbose=False)
        trainer = create_trainer(SubspaceProbe(eps=eps, steps=1), RunRecorder(tmp_path / str(seed)))
        trainer.test(UserModule(), create_loader(TEST_ROWS), verbose=False)
        runs.append(advlens.Run(tmp_path / str(seed)))
    assert [len(group.runs) for group in group_by_seed(runs)] == [2, 1]
    assert runs[0].info["data"]["fitted_on"] == "folds"
    with pytest.raises(InputError, match="does not store its classifier"):
        load_run_model(runs[0])


@pytest.mark.slow
def test_loggers_receive_the_scalars_and_wandb_no_text(tmp_path):
    pytest.importorskip("tensorboardX")
    wandb_logger = WandbLogger(save_dir=tmp_path, offline=True)
    loggers = [wandb_logger, TensorBoardLogger(tmp_path / "tensorboard")]
    probe = CapturingProbe()
    create_trainer(SubspaceProbe(steps=1), probe, logger=loggers).fit(UserModule(), UserDataModule())
    wandb_logger.experiment.finish()
    history = read_wandb_history(tmp_path)
    assert history["val/count"] == len(VALIDATION_ROWS)
    assert any("tables/" in key for key in history)
    assert not any(text.encode() in read_wandb_bytes(tmp_path) for text in probe.examples.texts)
    assert b"val/count" in next(tmp_path.glob("tensorboard/**/events.*")).read_bytes()


def run_two_ranks(run_directory):
    probes = [SubspaceProbe(steps=1), CapturingProbe(), RunRecorder(run_directory)]
    weights = []
    for callbacks in ([], probes):
        L.seed_everything(0)
        module = UserModule()
        trainer = create_trainer(*callbacks, devices=2, strategy="ddp", max_epochs=2)
        trainer.fit(module, UserDataModule())
        weights.append(module.state_dict())
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    torch.testing.assert_close(probes[1].logits, compute_module_logits(module, VALIDATION_ROWS), atol=1e-4, rtol=1e-4)
    assert len(probes[1].training) == len(TRAINING_ROWS)
    trainer.test(module, create_loader(Stream(TEST_ROWS)))


@pytest.mark.slow
def test_two_ranks_see_each_text_once_and_train_unchanged(tmp_path):
    script = tmp_path / "train.py"
    script.write_text("from tests.test_lightning import run_two_ranks\nrun_two_ranks('run')\n")
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, check=True, timeout=240)
    metrics = advlens.Run(tmp_path / "run").metrics
    assert (metrics["val/count"], metrics["test/count"]) == (len(VALIDATION_ROWS), len(TEST_ROWS))


@pytest.mark.slow
def test_the_examples_in_the_docs_run_with_every_probe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "lightning.md").read_text(), re.S):
        exec(example, namespace)
    run = advlens.Run("runs/mine")
    assert (set(run.sections), run.info["errors"]) == ({"subspace", "projection", "weat"}, [])
    assert TINY in (run.path / "report.html").read_text()

    module = namespace["MeanPooled"]()
    loader = namespace["create_loader"](["film", "man", "woman"])
    probes = [probe_class(samples=8) for probe_class in BUILT_IN.values()]
    create_trainer(*probes, RunRecorder("all", continue_on_error=False)).validate(module, loader)
    assert set(advlens.Run("all").sections) == set(BUILT_IN) - {"groups"}
    assert isinstance(module.model, transformers.BertModel)


def test_the_shipped_callbacks_config_runs(data_file, tmp_path):
    options = ["--config", ROOT / "configs" / "callbacks.yaml", f"--model.name={DATA_DIRECTORY / 'format-2'}"]
    options += ["--data.max_length=16", "--data.max_train=8", "--data.max_test=8"]
    assert run_command("test", tmp_path, data_file, *options) == 0
    assert set(advlens.Run(tmp_path).sections) == {"accuracy", "subspace", "projection", "weat"}
