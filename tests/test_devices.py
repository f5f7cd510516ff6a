"""What a GPU needs: reduced precision, no host synchronisation and bounded memory. The GPU is used if there is one."""

import copy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch import Trainer
from lightning.pytorch.plugins import MixedPrecision
from torch.utils._python_dispatch import TorchDispatchMode

import advlens
from advlens import PGD
from advlens.attacks.gradients import compute_margin_gradient
from advlens.attacks.objectives import Margin
from advlens.attacks.robustness import compute_robust_mask
from advlens.attacks.victims import TextVictim
from advlens.backends import precision
from advlens.backends.precision import resolve_compute_dtype
from advlens.losses import FreeLBLoss, FreeLBPlusPlusLoss, PGDLoss, TRADESLoss
from advlens.measurements.defaults import DEFAULT_MEASUREMENTS
from advlens.models.loading import get_default_device
from advlens.subspace.perturbations import collect_perturbations
from datamodules import TextDataModule
from lightning_modules import PGDClassifier
from tests.samples import MIXED_LENGTH_TEXTS, create_random_classifier
from tests.simulated_device import DEVICE, simulate_device

REDUCED_DTYPES = pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
aten = torch.ops.aten


class ForbidSynchronization(TorchDispatchMode):
    """Fails on any operation whose result the host must wait for, and on float64, which MPS lacks."""

    def __init__(self):
        super().__init__()
        self.operation_count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if args and isinstance(args[0], torch.Tensor) and args[0].is_meta:
            self.operation_count += 1
            assert torch.Tag.data_dependent_output not in operation.tags, operation
            assert operation.overloadpacket not in {aten.nonzero, aten.masked_select, aten.unique_consecutive}
            assert kwargs.get("device", args[0].device).type == "meta", f"{operation} copies to the host"
            assert kwargs.get("dtype") != torch.float64, operation
            if operation.overloadpacket in {aten.index, aten.index_put_, aten.index_put}:
                assert all(index is None or index.dtype != torch.bool for index in args[1]), "boolean indexing"
        return operation(*args, **kwargs)


@pytest.mark.parametrize("family", ["bert", "roberta", "modernbert", pytest.param("gpt2", marks=pytest.mark.slow)])
def test_attack_and_training_steps_never_wait_for_the_device(family):
    model = create_random_classifier(family, num_hidden_layers=2)
    if model.encoder is None:
        pytest.skip("ModernBERT is packed under transformers 5 only")
    examples = model.create_examples(MIXED_LENGTH_TEXTS[:4], [0, 1, 2, 0])
    model.to("meta").train()  # a meta tensor has no values, so nothing can read one
    with ForbidSynchronization() as mode:
        batch = examples.to(model.device)
        with model.frozen():
            victim = TextVictim(model, model.embed(batch.tokens), batch.tokens)
            PGD("l2", steps=1, restarts=1).run(victim, Margin(batch.labels), model.table)
        for loss in (PGDLoss(), FreeLBLoss(), FreeLBPlusPlusLoss(), TRADESLoss()):
            loss.compute_loss(model, batch, PGD(steps=1), 1.0).backward()
    assert mode.operation_count > 1000


def test_the_dispatch_mode_detects_a_synchronization():
    values = torch.empty(3, device="meta")
    for read in (lambda: values.sum().item(), values.cpu, values.nonzero, lambda: values[values > 0], values.double):
        with pytest.raises(AssertionError), ForbidSynchronization():
            read()


def test_the_simulated_device_refuses_what_a_gpu_would():
    with simulate_device():
        values = torch.ones(3, device=DEVICE)
        assert (values + 1).tolist() == [2, 2, 2]
        for compute in (lambda: values + torch.ones(3), lambda: torch.ones(3)[values.long()], values.double):
            with pytest.raises(AssertionError):
                compute()


@pytest.mark.slow
@pytest.mark.parametrize("layer", [0, 1])
def test_the_default_probes_give_the_same_results_on_another_device(model, held_out, layer):
    attack = PGD(steps=1)
    options = {
        "robustness": {"steps": 1, "other_eps": (), "layer": layer},
        "subspace": {"attack": attack, "layer": layer},
        "projection": {"ks": [4], "layer": layer},
        "erasure": {"attack": attack, "draws": 1, "attacked": 2, "layer": layer},
    }
    if not layer:
        options = {name: {} for name in DEFAULT_MEASUREMENTS} | options | {"agreement": {"attack": attack}}
    probes = [DEFAULT_MEASUREMENTS[name](**values) for name, values in options.items()]
    examples = replace(model.create_examples(*held_out).sample(16), groups=["a", "b"] * 8)

    def compute_scalars(classifier):
        evaluation = advlens.Evaluation(classifier, examples, split="test")
        scalars = {}
        for probe in probes:
            scalars |= probe.compute_result(probe.create_view(evaluation, probes)).scalars
        return scalars

    expected = compute_scalars(model)
    device_model = copy.deepcopy(model)
    with simulate_device():
        scalars = compute_scalars(device_model.to(DEVICE))
    assert scalars == pytest.approx(expected, rel=0.05, abs=0.07, nan_ok=True)  # one text of 16 may differ


@pytest.fixture
def device_model(model):
    return copy.deepcopy(model).to(get_default_device())


@REDUCED_DTYPES
@pytest.mark.parametrize("tuned", [True, False])
def test_reduced_precision_gives_the_float32_gradient_and_float32_logits(standard_run, held_out, dtype, tuned):
    model = advlens.Classifier.load(standard_run, tuned=tuned, compute_dtype=dtype)
    examples = model.create_examples(*held_out).sample(8)
    gradient = compute_margin_gradient(model, examples.tokens, examples.labels)
    logits = model.logits(examples.tokens)
    model.compute_dtype = "float32"
    expected = compute_margin_gradient(model, examples.tokens, examples.labels)
    assert F.cosine_similarity(gradient.flatten(), expected.flatten(), dim=0) >= 0.999 and not gradient.equal(expected)
    assert gradient.norm().item() == pytest.approx(expected.norm().item(), rel=0.05)
    assert not logits.equal(logits.to(getattr(torch, dtype)).float())


@REDUCED_DTYPES
def test_reduced_precision_changes_neither_robust_accuracy_nor_the_subspace(device_model, held_out, dtype):
    examples = device_model.create_examples(*held_out).sample(24)
    attack = PGD(eps=0.25, steps=2)
    masks = []
    results = []
    for device_model.compute_dtype in (dtype, "float32"):
        masks.append(compute_robust_mask(device_model, examples, attack))
        results.append(collect_perturbations(device_model, examples, attack))
    assert masks[0].equal(masks[1]) and 0 < masks[1].sum() < len(examples)
    half_overlap = results[1].halves[0].compute_overlap(results[1].halves[1])
    assert results[0].subspace.compute_overlap(results[1].subspace) >= half_overlap


@REDUCED_DTYPES
def test_predictions_at_the_boundary_equal_those_of_float32(device_model, held_out, dtype):
    texts = held_out[0][:6]
    device_model.compute_dtype = "float32"
    for index in range(len(texts)):
        first_logit, second_logit = device_model.logits(texts)[index].tolist()
        device_model.hf.classifier.bias.data[0] += second_logit - first_logit + 1e-4
        with device_model.use_compute_dtype(dtype):
            assert device_model.logits(texts)[index].argmax() == 0
            assert advlens.robust_accuracy(device_model, [texts[index]], [0], PGD(eps=0, steps=1)) == 1
            assert advlens.robust_accuracy(device_model, [texts[index]], [1], PGD(eps=0, steps=1)) == 0


def test_a_float16_overflow_is_neither_a_prediction_nor_a_success(device_model, held_out):
    examples = device_model.create_examples(*held_out).sample(4)
    device_model.hf.bert.encoder.layer[0].output.dense.bias.data += 1e5  # the LayerNorm removes a constant
    attack = PGD(eps=0.01, steps=1)
    device_model.compute_dtype = "float32"
    expected = device_model.logits(examples.tokens)
    assert compute_robust_mask(device_model, examples, attack).all()
    device_model.compute_dtype = "float16"
    torch.testing.assert_close(device_model.logits(examples.tokens), expected)
    assert compute_robust_mask(device_model, examples, attack).all()


def test_auto_is_reduced_only_where_the_hardware_and_the_width_make_it_faster(monkeypatch):
    cpu = torch.device("cpu")
    monkeypatch.setattr(precision, "has_native_bfloat16", lambda _: True)
    assert resolve_compute_dtype("auto", cpu, 768, True) == torch.bfloat16
    assert resolve_compute_dtype("auto", cpu, 128, True) == torch.float32
    assert resolve_compute_dtype("auto", torch.device("cuda"), 768, True) == torch.float16
    assert resolve_compute_dtype("auto", torch.device("cuda"), 768, False) == torch.bfloat16
    monkeypatch.undo()
    assert resolve_compute_dtype("auto", torch.device("mps"), 768, True) == torch.float32


def limit_memory(model, token_limit):
    """Make the model run out of memory above `token_limit` tokens, and return the list of its calls' sizes."""
    token_counts = []

    def check_size(_, inputs):
        token_counts.append(len(inputs[0]))
        if token_counts[-1] > token_limit:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(check_size)
    return token_counts


def test_running_out_of_memory_halves_the_batch_and_changes_no_result(device_model, held_out):
    device_model.compute_dtype = "float32"
    examples = device_model.create_examples(*held_out)
    attack = PGD("l2", 0.25, steps=2)
    expected_logits = device_model.logits(examples.tokens)
    expected = collect_perturbations(device_model, examples, attack)
    token_counts = limit_memory(device_model, 200)
    actual = collect_perturbations(device_model, examples, attack)
    torch.testing.assert_close(actual.delta, expected.delta, atol=1e-3, rtol=0)
    torch.testing.assert_close(actual.subspace.singular_values, expected.subspace.singular_values, atol=1e-2, rtol=0)
    torch.testing.assert_close(device_model.logits(examples.tokens), expected_logits, atol=1e-4, rtol=0)
    assert sum(count > 200 for count in token_counts) <= 3


def test_a_text_that_cannot_fit_in_memory_is_an_input_error(device_model):
    limit_memory(device_model, 3)
    with pytest.raises(advlens.InputError, match="lower max_length"):
        device_model.logits(["a fine and moving film"])


@pytest.mark.parametrize("freelb", [False, True])
def test_float16_training_clips_the_unscaled_gradient(standard_run, data_file, freelb):
    def compute_first_moments(*plugins):
        torch.manual_seed(0)
        module = PGDClassifier(name=str(standard_run), eps=0.5, steps=1, clean_start=0, ramp=0, freelb=freelb)
        options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "limit_val_batches": 0}
        trainer = Trainer(max_steps=1, gradient_clip_val=1e-3, accelerator="cpu", plugins=list(plugins), **options)
        trainer.fit(module, TextDataModule(str(data_file), batch_size=8))
        return torch.cat([state["exp_avg"].flatten() for state in trainer.optimizers[0].state.values()])

    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    for moments in (compute_first_moments(), compute_first_moments(MixedPrecision("16-mixed", "cpu", scaler))):
        assert moments.norm().item() == pytest.approx(0.1 * 1e-3, rel=0.01)  # AdamW's first moment starts at a tenth
