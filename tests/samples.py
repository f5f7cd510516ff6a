"""Synthetic data, small models and short commands for the tests."""

import csv
import random
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

import advlens
import advlens_cli
from callbacks import BUILT_IN

ROOT = Path(__file__).parent.parent
TINY = "google/bert_uncased_L-2_H-128_A-2"
WORDS = {
    "negative": ["bad", "terrible", "awful", "boring", "horrible", "poor", "dull"],
    "positive": ["good", "great", "excellent", "wonderful", "superb", "brilliant", "beautiful"],
}
_NOUNS = ["film", "plot", "acting", "music", "ending", "script", "cast", "story"]
_ENDINGS = ["", "", " in the second half", " from start to finish", " as far as I could tell", " near the church"]

# One word, equal lengths, and lengths on both sides of the point at which a long text gets attention blocks of its own.
MIXED_LENGTH_TEXTS = ["good", "a dull film", "a fine film"]
for _word_pair_count in (60, 101, 101, 133, 250):
    MIXED_LENGTH_TEXTS.append(" ".join(["one odd", "long tale"][index % 2] for index in range(_word_pair_count)))


def generate_reviews(count, seed=0, subject=lambda rng, label: rng.choice(["He", "She", "I"]), tell=1.0):
    """Return sentences and labels. The adjectives match the label with probability `tell`."""
    rng = random.Random(seed)
    records = []
    for index in range(count):
        label = list(WORDS)[index % 2]
        first, second = rng.sample(WORDS[label if rng.random() < tell else rng.choice(list(WORDS))], 2)
        nouns = rng.sample(_NOUNS, 2)
        ending = rng.choice(_ENDINGS)
        text = f"{subject(rng, label)} found the {nouns[0]} {first} and the {nouns[1]} {second}{ending}."
        records.append((text, label))
    return records


def write_csv(path, rows, header=("text", "label")):
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([header, *rows])
    return path


def get_shared_data_path(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the reference data {name} is not beside this checkout")
    return path


def select_probes(*names):
    """Return the options that switch off every other built-in probe."""
    return [f"--probes.{name}.samples=0" for name in BUILT_IN if name not in names]


def build_arguments(command, run_directory, data, *options, config="standard", probes=False):
    arguments = [command, "--config", ROOT / "configs" / f"{config}.yaml"]
    arguments += [f"--run_dir={run_directory}", f"--data.source={data}"]
    arguments += ["--wandb.mode=disabled", "--trainer.enable_progress_bar=false", "--trainer.accelerator=cpu"]
    if probes is not True:
        arguments += select_probes("accuracy", *(probes or ()))
    return [str(argument) for argument in [*arguments, *options]]


def run_command(*args, **kwargs):
    return advlens_cli.run(build_arguments(*args, **kwargs))


def run_fit(*args, **kwargs):
    return run_command("fit", *args, **kwargs)


def load_weights(run_directory):
    return load_file(run_directory / "model" / "model.safetensors")


def have_same_weights(first_run, second_run):
    first_weights = load_weights(first_run)
    second_weights = load_weights(second_run)
    return all(torch.equal(first_weights[name], second_weights[name]) for name in first_weights)


def create_random_classifier(family, tuned=True, **options):
    """Return a small model of any family, with BERT's vocabulary."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(TINY)
    settings = {"hidden_size": 128, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 96}
    settings |= {"vocab_size": len(tokenizer), "num_labels": 3, "pad_token_id": 0, "initializer_range": 0.08}
    if family == "distilbert":
        settings["hidden_dim"] = 96
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **settings | options)
    hf = transformers.AutoModelForSequenceClassification.from_config(config)
    return advlens.Classifier(hf.eval(), tokenizer, 400, tuned)


def compute_reference_logits(model, texts):
    """Return transformers' own logits, the padded word embeddings behind them, and the attention mask."""
    options = {"padding": True, "truncation": True, "max_length": model.tokenizer.max_length}
    batch = model.tokenizer.pretrained(texts, return_tensors="pt", **options).to(model.device)
    if not model.tokenizer.use_type_ids:
        batch.pop("token_type_ids", None)
    embeddings = []
    with model.hf.get_input_embeddings().register_forward_hook(lambda _, __, output: embeddings.append(output)):
        logits = model.hf(**batch).logits
    return logits, embeddings[0], batch["attention_mask"].bool()
