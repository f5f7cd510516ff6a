"""The TextAttack bridge. These tests need the `textattack` extra."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

import advlens
from advlens.words import TextAttack
from tests.samples import run_command, run_fit

requires_textattack = pytest.mark.skipif(not find_spec("textattack"), reason="the textattack extra is not installed")


@pytest.fixture
def textattack():
    from benchmarks.textattack_offline import import_textattack

    return import_textattack()


@requires_textattack
def test_textattack_is_not_imported_unless_it_is_used():
    script = "import sys, advlens_cli.experiment; assert 'textattack' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@requires_textattack
def test_a_recipe_runs_in_the_attack_command(textattack, standard_run, data_file, tmp_path):
    options = [
        f"--model.name={standard_run}",
        "--attack.recipe=advlens.words.TextAttack",
        "--attack.recipe.recipe=DeepWordBugGao2018",
        "--attack.samples=12",
    ]
    assert run_command("attack", tmp_path, data_file, *options, config="probe") == 0
    successes = advlens.Run(tmp_path).table("attacks").query("outcome == 'success'")
    assert len(successes)
    predictions = advlens.Classifier.load(standard_run).logits(list(successes.adversarial)).argmax(1)
    assert (predictions.numpy() != successes.label).all()


@requires_textattack
@pytest.mark.parametrize("ranking", ["delete", "gradient"])
def test_an_attack_object_has_the_same_outcomes_as_with_textattacks_wrapper(textattack, model, held_out, ranking):
    from benchmarks.words import DynamicPadding, build_peer_attack, run_peer

    lexicon = {"good": ["bad"], "great": ["poor"], "dull": ["superb"], "awful": ["great", "odd"], "film": ["movie"]}
    attack = build_peer_attack(DynamicPadding(model.hf, model.tokenizer.pretrained), lexicon)
    texts = held_out[0][:16]
    labels = model.logits(texts).argmax(1).tolist()
    expected = [success for success, _ in run_peer(attack, texts, labels)]
    assert any(expected)
    attack.search_method.wir_method = ranking
    results = TextAttack(attack, encoder=None)(model, texts, labels)
    assert [result.outcome == "success" for result in results] == expected


@requires_textattack
def test_a_recipe_is_the_adversary_and_the_probe_in_training(textattack, data_file, tmp_path):
    recipe = "{class_path: advlens.words.TextAttack, init_args: {recipe: DeepWordBugGao2018, encoder: null}}"
    options = [f"--model.recipe={recipe}", f"--attack.recipe={recipe}", "--model.share=0.05", "--attack.samples=8"]
    assert run_fit(tmp_path / "run", data_file, *options, config="word_robust") == 0
    assert advlens.Run(tmp_path / "run").metrics["test/attack/queries"] > 1
