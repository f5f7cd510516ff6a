import shutil

import pytest
import torch
import transformers

import advlens
from tests.samples import MIXED_LENGTH_TEXTS, TINY, compute_reference_logits, create_random_classifier


@pytest.mark.parametrize(
    ("family", "options"),
    [("electra", {"embedding_size": 48}), ("deberta-v2", {}), ("modernbert", {}), ("gpt2", {})],
)
def test_other_architectures_match_their_own_forward_and_can_be_attacked(family, options):
    if family == "deberta-v2" and transformers.__version__.startswith("4."):
        pytest.skip("transformers 4 builds DeBERTa with torch.jit.script, which torch 2.16 removed")
    model = create_random_classifier(family, tuned=False, **options)
    torch.testing.assert_close(
        model.logits(MIXED_LENGTH_TEXTS), compute_reference_logits(model, MIXED_LENGTH_TEXTS)[0], atol=1e-4, rtol=1e-4
    )
    labels = model.logits(MIXED_LENGTH_TEXTS[:4]).argmax(1)
    assert advlens.robust_accuracy(model, MIXED_LENGTH_TEXTS[:4], labels, advlens.PGD(eps=5)) == 0
    width = options.get("embedding_size", 128)
    subspace = advlens.fit_subspace(model, MIXED_LENGTH_TEXTS[:4], labels, advlens.PGD(steps=2))
    assert subspace.basis.shape == (width, width)


def test_an_untrained_head_and_an_excessive_max_length_are_refused():
    with pytest.raises(advlens.InputError, match="no trained classification head"):
        advlens.Classifier.load(TINY)
    with pytest.raises(advlens.InputError, match="3 to 512"):
        advlens.Classifier.load(TINY, 513, classes=2)


def test_plain_transformers_loads_a_runs_model(standard_run, model, held_out):
    classify = transformers.pipeline("text-classification", str(standard_run / "model"), device="cpu")
    predictions = [model.label_names[index] for index in model.logits(held_out[0]).argmax(1)]
    assert [output["label"] for output in classify(held_out[0])] == predictions


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("carrier", ["pickle", "remote code"])
def test_a_model_directory_cannot_run_code(standard_run, tmp_path, carrier):
    directory = shutil.copytree(standard_run / "model", tmp_path / "model")
    trace = tmp_path / "ran"
    if carrier == "pickle":
        (directory / "model.safetensors").unlink()
        torch.save({"weights": Payload(trace)}, directory / "pytorch_model.bin")
    else:
        (directory / "custom.py").write_text(f"open({str(trace)!r}, 'w')")
        (directory / "config.json").write_text('{"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}')
    with pytest.raises(advlens.InputError, match="cannot load the model"):
        advlens.Classifier.load(directory)
    assert not trace.exists()
