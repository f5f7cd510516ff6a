import copy
import math
import traceback
import unicodedata
from dataclasses import replace

import pandas as pd
import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch.utils._python_dispatch import TorchDispatchMode

import advlens
import advlens_cli
from advlens.decoders.flips import NextTokenAttack
from advlens.decoders.indirect_objects import generate_prompts
from advlens.decoders.noise import estimate_noise_ratio, find_minimum_norms, run_noise_sweep
from advlens.decoders.prompts import Prompt, encode_prompts, read_prompts
from advlens.decoders.spacing import needs_space
from advlens.decoders.study import FlipOptions, FlipStudy
from advlens.decoders.trajectories import build_perturbed_rows_table
from advlens.io.word_lists import read_pairs
from advlens.models.causal import LanguageModel, select_weight_dtype
from benchmarks.flips import flip_in_batches, flip_plainly
from callbacks import BUILT_IN
from tests.samples import TINY, generate_reviews, run_fit

PROMPTS = [
    Prompt("When John and Mary went to the shop, John gave the bag to", None, "John"),
    Prompt("Hi"),
    Prompt("It is a very"),
]


@pytest.fixture(scope="module")
def tokenizer():
    """A byte-level BPE tokenizer like GPT-2's, whose vocabulary holds only the words of these tests."""
    corpus = [prompt.text for prompt in PROMPTS]
    corpus.append(" James Alice Sarah David Anna Paul park station school office garden book ball key drink letter")
    corpus.append("We met at the café but word it")
    corpus += [text for text, _ in generate_reviews(100)]
    for pairs in read_pairs().values():
        corpus += [f" {first} {second}" for first, second in pairs]
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=["<eos>"], initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(corpus, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<eos>", model_input_names=["input_ids", "attention_mask"]
    )


@pytest.fixture(scope="module")
def create_model(tokenizer):
    def create(model_type, tied=True, dtype=torch.float32):
        torch.manual_seed(0)
        options = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 64}
        options |= {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.2}
        if model_type != "gpt2":
            options |= {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
        if model_type == "mistral":
            options["sliding_window"] = 4
        config = transformers.AutoConfig.for_model(model_type, tie_word_embeddings=tied, **options)
        return LanguageModel(transformers.AutoModelForCausalLM.from_config(config).to(dtype).eval(), tokenizer)

    return create


def save_model(model, directory):
    model.hf.save_pretrained(directory)
    model.tokenizer.pretrained.save_pretrained(directory)
    return directory


def compute_study_results(model, **options):
    study = FlipStudy(model, FlipOptions(draws=2, max_steps=30, **options))
    return {heading.id: result for heading, result in study.compute_results()}


@pytest.mark.parametrize("model_type", ["qwen3", "gpt2", "mistral"])
def test_batched_attacks_equal_a_plain_loop(create_model, model_type):
    model = create_model(model_type)
    attack = NextTokenAttack(model, step_size=0.01)
    prompts = encode_prompts(model, PROMPTS)
    has_sliding_window = model_type == "mistral"
    assert (model.create_prefix_cache(prompts.tokens) is None) == has_sliding_window
    assert attack.flip_batch(prompts, "last_untargeted").success.all()
    assert flip_in_batches(attack, prompts) == flip_plainly(model.hf, attack, prompts)

    attack = replace(attack, step_size=0.05)
    expected_steps = []
    for index in torch.arange(len(prompts))[:, None]:
        expected_steps.append(int(attack.flip_batch(prompts[index], "all_targeted").best.steps))
    assert attack.flip_batch(prompts, "all_targeted").best.steps.tolist() == expected_steps


@pytest.mark.parametrize(
    ("experiment", "mode", "expected_positions"),
    [
        ("last_targeted", "position", [13]),
        ("last_targeted", "table", [5, 13]),  # both occurrences of " to"
        ("chosen_targeted", "position", [3, 12]),
        ("all_frozen_target", "position", [2, 3, 4, 5, 6, 7, 8, 10, 11, 12, 13]),
        ("all_frozen_target", "table", [2, 3, 4, 5, 6, 7, 8, 10, 11, 12, 13]),
    ],
)
def test_only_the_selected_tokens_are_perturbed(create_model, experiment, mode, expected_positions):
    model = create_model("qwen3")
    attack = NextTokenAttack(model, max_steps=2, chosen_tokens=["Mary", -2, 0], frozen_tokens=[0])
    result = attack.flip_batch(encode_prompts(model, PROMPTS[:1]), experiment, mode)
    is_perturbed = result.victim.compute_token_deltas(result.best.delta).any(1)
    assert is_perturbed.nonzero()[:, 0].tolist() == expected_positions


@pytest.mark.parametrize(("model_type", "tied"), [("qwen3", True), ("qwen3", False), ("gemma", True)])
def test_table_mode_equals_editing_the_weights(create_model, model_type, tied):
    model = create_model(model_type, tied)
    prompt = encode_prompts(model, PROMPTS[:1])
    fingerprint = model.compute_fingerprint()
    result = NextTokenAttack(model, max_steps=5).flip_batch(prompt, "all_targeted", "table")
    absent_tokens = build_perturbed_rows_table(result).query("not in_prompt")
    assert len(absent_tokens) == (10 if tied else 0)
    assert (absent_tokens.input_gradient == 0).all()
    assert (absent_tokens.output_gradient > 0).all()
    assert model.compute_fingerprint() == fingerprint

    logits = result.victim(result.best.delta)
    embedding = model.hf.get_input_embeddings()
    weight = embedding.weight.detach()
    embedding_scale = embedding(torch.tensor(1)).detach().norm() / weight[1].norm()  # √32 for Gemma in transformers 5
    weight[result.victim.perturbed_ids] += result.best.delta.view(-1, 32) / embedding_scale
    torch.testing.assert_close(logits, model.hf(prompt.tokens.ids[None]).logits[:, -1], atol=1e-4, rtol=1e-4)


def test_bisection_reduces_the_norm_of_the_unbounded_attack(create_model):
    model = create_model("gpt2")
    unbounded = NextTokenAttack(model, step_size=0.2).flip_batch(encode_prompts(model, PROMPTS), "last_untargeted")
    unbounded_norms = unbounded.best.delta.norm(dim=1)
    minimum_norms = find_minimum_norms(unbounded)
    assert (minimum_norms > 0).all()
    assert (minimum_norms <= unbounded_norms + 1e-6).all()
    assert minimum_norms.sum() < unbounded_norms.sum()


def test_the_noise_ratio_is_interpolated_on_a_log_scale():
    rates = [1.0, 0.75, 0.25]
    table = pd.DataFrame({"size": [1, 4, 16], "stays": rates, "stays_low": rates, "stays_high": 1.0, "n": 9})
    noise_ratio = estimate_noise_ratio(table)
    assert noise_ratio.value == pytest.approx(8)
    assert noise_ratio.high == math.inf


def test_the_noise_sweep_does_not_depend_on_the_batch_size(create_model):
    model = create_model("gpt2")
    prompts = encode_prompts(model, [Prompt(prompt.text) for prompt in PROMPTS])
    counts = []
    for model.batch_tokens in (4, 4096):
        sweep = run_noise_sweep(NextTokenAttack(model, step_size=0.2), prompts, 4, torch.Generator().manual_seed(0))
        counts.append(torch.cat([sweep.multiplicative_unchanged, sweep.norm_matched_unchanged], 1).sum(0).tolist())
    assert counts[0] == counts[1]
    assert 0 < sum(counts[0]) < 12 * len(counts[0])


@pytest.mark.parametrize(
    "text",
    [
        *("the café", unicodedata.normalize("NFD", "the café"), "это", "λόγος", "שלום", "مرحبا", "नमस्ते", "안녕"),
        *("in 1984", "done.", "wait…", "(so)", "[1]", "50%", "5 €", "है।", "كيف؟", "fun 😀"),
        *('he said "no"', "he said “no”", "er sagte „nein“", "« non »", "don't say 'no'", "`code`"),
    ],
)
def test_a_space_separates_a_word_from_letters_and_closing_punctuation(text):
    assert needs_space(text, "but")
    assert needs_space(text, "école")
    assert needs_space(text, "но")
    assert not needs_space(text, " but")
    assert not needs_space(text, ",")
    assert not needs_space(text, "是")


@pytest.mark.parametrize(
    "text",
    [
        *("我们", "これは", "コーヒー", "สวัสดี", "他说。", "他说：", "「はい」"),
        *('he said "', "he said “", "er sagte „", '{"name":"', "l’", "don'", "(", "¿", "well-", "and/", "$", "one\n"),
    ],
)
def test_no_space_follows_opening_punctuation_or_a_script_without_spaces(text):
    assert not needs_space(text, "but")


def test_a_missing_space_is_inserted_before_the_next_token(create_model):
    model = create_model("gpt2")
    prompts = [Prompt("gave it to", " Mary"), Prompt("gave it to ", "Mary"), Prompt("We met at the café", "but")]
    answer_ids = encode_prompts(model, prompts).answer_ids
    assert list(map(model.decode_token, answer_ids)) == [" Mary", " Mary", " but"]


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        (Prompt("to", "Bartholomew"), "not one token"),
        (Prompt("word " * 99), "64 tokens or more"),
        (Prompt(" "), "empty"),
        (Prompt("to", "Mary", " Mary"), "same token"),
    ],
)
def test_invalid_prompts_are_refused(create_model, prompt, message):
    with pytest.raises(advlens.InputError, match=message):
        encode_prompts(create_model("gpt2"), [prompt])


def test_encoders_and_non_finite_weights_are_refused(create_model):
    with pytest.raises(advlens.InputError, match="is an encoder"):
        LanguageModel.load(TINY)
    model = create_model("gpt2")
    model.hf.transformer.ln_f.weight.detach().fill_(math.nan)
    with pytest.raises(advlens.InputError, match="not finite"):
        encode_prompts(model, PROMPTS)


def test_a_non_finite_gradient_is_not_a_success(create_model):
    model = create_model("gpt2")
    prompts = encode_prompts(model, PROMPTS)
    model.hf.transformer.ln_f.register_full_backward_hook(lambda _, gradients, __: (gradients[0] * math.inf,))
    with pytest.raises(advlens.InputError, match="gradient is not finite"):
        NextTokenAttack(model).flip_batch(prompts, "last_untargeted")


def test_a_batch_that_runs_out_of_memory_is_split(create_model):
    model = create_model("gpt2")
    prompts = encode_prompts(model, [Prompt(prompt.text) for prompt in PROMPTS])
    attack = NextTokenAttack(model, step_size=0.2)
    expected_sweep = run_noise_sweep(attack, prompts, 4, torch.Generator().manual_seed(0))
    expected_outcomes = flip_in_batches(attack, prompts)

    def limit_memory(_, inputs):
        if len(inputs[0]) > 2:
            raise torch.OutOfMemoryError

    model.head.register_forward_pre_hook(limit_memory)
    assert flip_in_batches(attack, prompts) == expected_outcomes
    sweep = run_noise_sweep(attack, prompts, 4, torch.Generator().manual_seed(0))
    assert torch.equal(sweep.norm_matched_unchanged, expected_sweep.norm_matched_unchanged)


@pytest.mark.parametrize(
    ("option", "value"), [("draws", 0), ("generated", -1), ("step_size", math.inf), ("max_steps", 0), ("ks", [33])]
)
def test_an_invalid_option_is_named(create_model, option, value):
    with pytest.raises(advlens.InputError, match=option):
        FlipStudy(create_model("gpt2"), FlipOptions(**{option: value}))


def test_a_table_of_prompts_is_read_exactly(tmp_path):
    path = tmp_path / "prompts.csv"
    path.write_text('Prompt,Target\n"One,\u00a0two",NA\n1.50,\n')
    assert read_prompts(path) == [Prompt("One,\u00a0two", None, "NA"), Prompt("1.50")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prompt,target\nOne,two\n,three\n", "line 3: the prompt is empty"),
        ("prompt,target_token\nOne,two\n", "none named 'target'"),
        ("```csv\nprompt,target\nOne,two\n```\n", "code fence"),
    ],
)
def test_an_ambiguous_table_of_prompts_is_refused(tmp_path, content, message):
    path = tmp_path / "prompts.csv"
    path.write_text(content)
    with pytest.raises(advlens.InputError, match=message):
        read_prompts(path)


def test_a_target_option_is_not_ignored_beside_a_file_of_prompts(tmp_path, capsys):
    assert advlens_cli.run(["flip", f"--prompts={tmp_path}/prompts.txt", "--target", "London"]) == 2
    assert "--target has no effect with --prompts" in capsys.readouterr().err


def test_generated_prompts_are_distinct_and_balanced(create_model):
    prompts = generate_prompts(create_model("gpt2"), 300, seed=0)
    assert len({prompt.text for prompt in prompts}) == 300
    assert sum(prompt.text.index(prompt.answer) < prompt.text.index(prompt.target) for prompt in prompts) == 150


@pytest.fixture
def john_model(create_model):
    """A model whose top token after the first prompt is " John"."""
    model = create_model("gpt2", tied=False)
    prompt = encode_prompts(model, PROMPTS[:1])
    weight = model.head.weight.detach()
    token_ids = torch.cat([prompt.target_ids, prompt.predicted_ids])
    weight[token_ids] = weight[token_ids.flip(0)]
    return model


def test_a_target_that_is_already_the_top_token_is_skipped(john_model):
    results = compute_study_results(john_model, target="John", modes=("position",))
    flips = results["flips"]
    assert flips.tables["flips"].experiment.tolist() == ["last_untargeted"]
    assert flips.tables["skipped_flips"].reason.tolist() == ["the target is already the top token"] * 3
    assert flips.scalars["given/position/last_untargeted/steps"] > 0
    assert "given/position/last_targeted/success" not in flips.scalars
    assert "last_targeted is skipped" in flips.summary
    assert set(results["trajectory"].tables["trajectory"].experiment) == {"last_untargeted"}


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"answer": "Mary", "experiments": ("last_untargeted",)}, "the top token already differs from the answer"),
        ({"frozen": (-1,), "experiments": ("last_targeted",)}, "no token can be perturbed"),
    ],
)
def test_an_experiment_that_does_not_apply_gives_no_rate(john_model, options, reason):
    results = compute_study_results(john_model, **options)
    assert results["flips"].tables["flips"].empty
    assert results["flips"].tables["skipped_flips"].reason.tolist() == [reason, reason]
    assert list(results["flips"].scalars) == ["given/accuracy"]
    assert not results["trajectory"].tables


def test_wrapping_and_attacking_leave_the_callers_model_unchanged(create_model, tokenizer):
    config = create_model("qwen3").hf.config
    hf = transformers.AutoModelForCausalLM.from_config(config).train()
    expected_config = copy.deepcopy(hf.config.to_dict())
    model = LanguageModel(hf, tokenizer)
    NextTokenAttack(model, max_steps=2).flip_batch(encode_prompts(model, PROMPTS), "last_untargeted")
    assert hf.config.to_dict() == expected_config
    assert hf.config.pad_token_id is None
    assert all(weight.requires_grad and weight.grad is None for weight in hf.parameters())
    assert all(module.training and "forward" not in vars(module) for module in hf.modules())


def test_a_gpu_loads_the_checkpoints_dtype_and_a_cpu_float32(create_model, tmp_path):
    assert select_weight_dtype("auto", torch.device("cuda")) == "auto"
    assert select_weight_dtype("float32", torch.device("cuda")) == torch.float32
    save_model(create_model("qwen3", dtype=torch.bfloat16), tmp_path)
    for compute_dtype, expected_dtype in [("auto", torch.float32), ("bfloat16", torch.bfloat16)]:
        model = LanguageModel.load(tmp_path, "cpu", compute_dtype)
        assert {weight.dtype for weight in model.parameters()} == {expected_dtype}
        assert model.get_compute_dtype() == expected_dtype
        assert not any(weight.requires_grad for weight in model.parameters())


@pytest.mark.parametrize("model_type", ["qwen3", "gpt2"])
@pytest.mark.parametrize("weight_dtype", [torch.bfloat16, torch.float32])
def test_bfloat16_attacks_use_the_prefix_cache_and_agree_with_float32(create_model, model_type, weight_dtype):
    reference = create_model(model_type, dtype=torch.bfloat16).float()
    model = create_model(model_type, dtype=torch.bfloat16).to(weight_dtype)
    model.compute_dtype = "bfloat16"
    prompts = encode_prompts(reference, PROMPTS[1:])  # the first prompt's two top tokens are nearly tied
    gradients = []
    for decoder in (model, reference):
        result = NextTokenAttack(decoder, step_size=0.05).flip_batch(prompts, "last_untargeted")
        assert result.victim.prefix_cache is not None
        assert result.success.all()
        delta = torch.zeros(len(prompts), 32, requires_grad=True)
        logits = result.victim(delta)
        assert logits.dtype == result.best.delta.dtype == result.victim.clean_embeddings.dtype == torch.float32
        assert not torch.equal(logits.amax(1), logits.amax(1).bfloat16().float())
        gradients += torch.autograd.grad(result.objective.compute_loss(logits).sum(), delta)
    assert not torch.equal(*gradients)
    assert torch.cosine_similarity(*gradients).min() > 0.99


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_cache_that_changes_the_logits_is_not_used(create_model, dtype):
    model = create_model("gpt2", dtype=dtype)

    def ignore_position_ids(_, args, kwargs):
        return args, kwargs | {"position_ids": None}

    model.hf.register_forward_pre_hook(ignore_position_ids, with_kwargs=True)
    assert model.create_prefix_cache(encode_prompts(model, PROMPTS).tokens) is None


class SynchronizationRecorder(TorchDispatchMode):
    """Records the operations that would make the host wait for a GPU, or copy a new tensor to it."""

    NAMES = ("local_scalar_dense", "nonzero", "masked_select", "unique", "lift_fresh", "equal")

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__.lstrip("_")
        synchronizes = name.startswith(self.NAMES)
        if name in ("index", "index_put", "index_put_"):
            synchronizes = any(index is not None and index.dtype == torch.bool for index in args[1])
        # transformers checks once per forward pass whether the attention mask has any padding.
        if synchronizes and not any(frame.filename.endswith("masking_utils.py") for frame in traceback.extract_stack()):
            self.operations.append(name)
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("experiment", "mode"), [("last_targeted", "position"), ("all_targeted", "position"), ("all_targeted", "table")]
)
def test_a_step_adds_no_host_synchronization_and_runs_the_head_once_per_prompt(create_model, experiment, mode):
    model = create_model("qwen3", dtype=torch.bfloat16)
    prompts = encode_prompts(model, PROMPTS[:1] if mode == "table" else PROMPTS)
    result = NextTokenAttack(model, max_steps=1).flip_batch(prompts, experiment, mode)
    head_input_shapes = []
    model.head.register_forward_hook(lambda _, inputs, output: head_input_shapes.append(inputs[0].shape))
    delta = result.best.delta.clone().requires_grad_()
    with model.frozen(), SynchronizationRecorder() as recorder:
        torch.autograd.grad(result.objective.compute_loss(result.victim(delta)).sum(), delta)
    assert recorder.operations == []
    assert head_input_shapes == [(len(prompts), 1, 32)]


@pytest.mark.parametrize("compute_dtype", ["auto", pytest.param("bfloat16", marks=pytest.mark.slow)])
def test_the_flip_command_on_a_file_of_prompts(create_model, tmp_path, compute_dtype):
    model = create_model("qwen3")
    prompts_path = tmp_path / "prompts.txt"
    prompts_path.write_text("\n".join(prompt.text for prompt in generate_prompts(model, 8, seed=0)))
    arguments = ["flip", "--config=configs/flip/qwen3.yaml", f"--prompts={prompts_path}", f"--run_dir={tmp_path}/run"]
    arguments += [f"--model.name={save_model(model, tmp_path / 'model')}", f"--model.compute_dtype={compute_dtype}"]
    arguments += ["--generated=4", "--draws=16", "--ks=[8]", "--max_steps=20", "--wandb.mode=disabled"]
    assert advlens_cli.run(arguments) == 0

    run = advlens.Run(tmp_path / "run")
    flips = pd.read_csv(tmp_path / "run" / "results" / "flips.csv")
    assert set(flips.experiment) == {"last_targeted", "last_untargeted", "all_targeted", "all_frozen_target"}
    assert len(flips) == 64
    untargeted = flips[flips.experiment == "last_untargeted"]
    assert (untargeted.success == (untargeted.top_after != untargeted.top_before)).all()
    assert run.metrics["given/noise_ratio"] > 1
    assert run.subspace.dim == 32
    assert run.has_table("pair_energy")
    assert run.info["compute_dtype"] == compute_dtype.replace("auto", "float32")


def test_a_decoder_is_fine_tuned_as_a_classifier_with_every_probe(create_model, data_file, tmp_path):
    model_directory = save_model(create_model("gpt2"), tmp_path / "model")
    options = [f"--model.name={model_directory}", "--model.learning_rate=0.01", "--trainer.max_epochs=3"]
    options += ["--data.max_length=32", "--data.max_test=40"]
    options += [f"--probes.{name}.every_n_epochs=0" for name in BUILT_IN]
    assert run_fit(tmp_path / "run", data_file, *options, config="robust", probes=True) == 0
    assert advlens.Run(tmp_path / "run").metrics["test/accuracy"] > 0.8
