"""Word attacks on a trained model: searches, budgets, constraints, extensions and commands."""

import json
import math
import re
from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers

import advlens
from advlens.distributed import configure_execution
from advlens.io.progress_store import ProgressStore, record_progress
from advlens.text.english import have_same_inflection
from advlens.words import (
    Characters,
    Constraints,
    EditableSpan,
    MaskedLM,
    Neighbours,
    Recipe,
    SearchMethod,
    SearchResult,
    SpanContext,
    Transformation,
    WordNet,
    load_recipe,
)
from advlens.words.goal_function import GoalFunction
from advlens.words.results import build_attack_result
from advlens.words.scheduler import BatchRequest, run_batched_searches
from datamodules import TextDataModule
from tests.samples import ROOT, TINY, WORDS, generate_reviews, run_command, run_fit, write_csv

NO_CONSTRAINTS = Constraints(None, None, antonyms=True, grammar=False, encoder=None)
RANKINGS = ["deletion", "unknown", "pwws", "gradient", "random"]
OVERLAY_PATHS = [ROOT / f"configs/attack/{name}.yaml" for name in ("beam", "gradient_guided", "loose", "strict")]
RECIPE_PATHS = sorted(set(ROOT.glob("configs/attack/*.yaml")) - set(OVERLAY_PATHS))


@pytest.fixture(scope="module")
def lexicon(tmp_path_factory):
    """A lexicon in which some substitutes flip the model's prediction and some do not."""
    synonyms = {"film": ["movie"], "plot": ["story", "not"]}
    for positive_word, negative_word in zip(WORDS["positive"][:5], WORDS["negative"][:5], strict=True):
        synonyms[positive_word] = ["odd", negative_word]
        synonyms[negative_word] = ["odd", positive_word]
    path = tmp_path_factory.mktemp("words") / "lexicon.yaml"
    path.write_text(str(synonyms))
    return str(path)


@pytest.fixture
def scored_batches(monkeypatch):
    """The texts of each call of `GoalFunction.compute_scores`."""
    batches = []
    compute_scores = GoalFunction.compute_scores

    def record_scores(goal_function, queries):
        batches.append([text for text, _ in queries])
        return compute_scores(goal_function, queries)

    monkeypatch.setattr(GoalFunction, "compute_scores", record_scores)
    return batches


def create_recipe(lexicon, ranking="deletion", **options):
    return Recipe(Neighbours(lexicon), ranking, NO_CONSTRAINTS, **options)


def count_successes(results):
    return sum(result.outcome == "success" for result in results)


def propose_words(transformation, word, before="", after=""):
    (edits,) = transformation.propose_edits([SpanContext(word, EditableSpan(0, len(word)), before, after)])
    return [edit.text for edit in edits]


@pytest.mark.parametrize("ranking", RANKINGS)
def test_outcomes_hold_for_the_final_texts_and_do_not_depend_on_batching(model, held_out, lexicon, ranking):
    texts, labels = held_out
    recipe = create_recipe(lexicon, ranking)
    results = recipe(model, texts, labels)
    predictions = model.logits([result.adversarial for result in results]).argmax(1).tolist()
    for result, prediction in zip(results, predictions, strict=True):
        assert (result.outcome == "failed") == (prediction == result.label)
        assert " not " not in result.adversarial
    assert 30 < count_successes(results) < 48
    for index in range(6):
        assert recipe(model, [texts[index]], [labels[index]]) == [results[index]]


def test_an_informed_ranking_changes_fewer_words_than_a_random_one(model, held_out, lexicon):
    changed_fractions = {}
    for ranking in ("deletion", "gradient", "pwws", "random"):
        results = create_recipe(lexicon, ranking)(model, *held_out)
        changed_fractions[ranking] = sum(result.words_changed for result in results)
    assert max(changed_fractions, key=changed_fractions.get) == "random"


def test_no_text_is_scored_twice(model, lexicon, scored_batches):
    (result,) = create_recipe(lexicon, "pwws")(model, ["He found the film good and the plot great."], [1])
    scored_texts = sum(scored_batches, [])  # noqa: RUF017 (a few short lists)
    assert len(scored_texts) == len(set(scored_texts)) == result.queries - 1


def test_budgets_hold_and_texts_share_model_calls(model, held_out, lexicon, scored_batches):
    results = create_recipe(lexicon, max_word_fraction=0.01, max_queries=5)(model, *held_out)
    assert max(result.queries for result in results) == 5
    assert max(len(result.substitutions) for result in results) == 1
    assert len(scored_batches) <= 5


@pytest.fixture
def keyword_model(model, monkeypatch):
    """A model that predicts class 1 unless a text contains "bad", with more confidence for each "good"."""
    good_id, bad_id = model.tokenizer.pretrained.convert_tokens_to_ids(["good", "bad"])

    def compute_logits(texts):
        tokens = model.tokenize(texts)
        counts = tokens.packing.sum(torch.stack([tokens.ids == bad_id, tokens.ids == good_id], dim=1).float())
        return counts * torch.tensor([9.0, 0.1]) + torch.tensor([0.0, 1.0])

    monkeypatch.setattr(model, "logits", compute_logits)
    return model


@pytest.mark.parametrize("ranking", RANKINGS)
def test_ranking_leaves_queries_for_edits(keyword_model, lexicon, ranking, scored_batches):
    texts = [("the film, " * film_count + "good, ") * 4 for film_count in range(8, 20)]
    labels = [1] * len(texts)
    for max_queries in (2, 3, 4, 24):
        results = create_recipe(lexicon, ranking, max_queries=max_queries)(keyword_model, texts, labels)
        assert max(result.queries for result in results) == max_queries or count_successes(results) == len(texts)
        assert all(re.search("movie|odd|bad", text) for text in scored_batches[-1])
    assert count_successes(results) >= 6


@pytest.mark.parametrize("ranking", ["deletion", "unknown", "pwws"])
def test_group_ranking_finds_the_important_word_in_fewer_queries_than_there_are_words(keyword_model, tmp_path, ranking):
    path = tmp_path / "lexicon.json"
    neutral_words = ["movie", "story", "plot", "script", "cast", "music", "ending"]
    path.write_text(json.dumps({"film": neutral_words, "good": ["bad", *neutral_words]}))
    texts = ["the film, " * position + "good, " + "the film, " * (50 - position) for position in range(0, 50, 7)]
    labels = [1] * len(texts)
    assert count_successes(create_recipe(str(path), ranking, max_queries=45)(keyword_model, texts, labels)) == 8
    assert count_successes(create_recipe(str(path), "random", max_queries=45)(keyword_model, texts, labels)) < 4


def test_each_sieve_gets_a_part_of_the_query_budget(model, held_out, lexicon):
    class TwoSieves(Neighbours):
        def get_sieves(self):
            return {"spelling": Characters(limit=50), "lexicon": self}

    results = Recipe(TwoSieves(lexicon), "gradient", NO_CONSTRAINTS, max_queries=20)(model, *held_out)
    assert max(result.queries for result in results) <= 20
    assert any(result.sieve == "lexicon" for result in results)


def test_truncated_words_and_the_first_text_of_a_pair_are_not_edited(standard_run, lexicon, scored_batches):
    model = advlens.Classifier.load(standard_run, 16)
    tail = " He found the film good." * 200_000
    texts = ["She found the Film GOOD and the plot great, as I did too." + tail, ("good", "good great"), (tail, "good")]
    long_result, pair_result, long_pair_result = create_recipe(lexicon)(model, texts, [1, 1, 1])
    assert long_result.outcome == "success"
    assert long_result.adversarial.endswith(tail)
    assert re.search(r" [A-Z]{3} and", long_result.adversarial[:100])
    assert pair_result.adversarial[0] == "good"
    assert pair_result.adversarial[1] != "good great"
    assert long_pair_result.adversarial[0] == tail
    for batch in scored_batches:
        assert max(len("".join(text)) for text in batch) < 1200


@pytest.mark.parametrize("ranking", ["deletion", "gradient"])
def test_left_truncation_confines_edits_to_the_end_of_the_text(model, lexicon, ranking, scored_batches):
    tokenizer = transformers.AutoTokenizer.from_pretrained(TINY, truncation_side="left")
    left_model = advlens.Classifier(model.hf, tokenizer, 12)
    head = "He found the film bad. " * 5000
    (result,) = create_recipe(lexicon, ranking)(left_model, [head + "She found the film good and the plot great."], [1])
    assert result.outcome == "success"
    assert result.adversarial.startswith(head)
    assert result.words_changed == len(result.substitutions) / 9
    assert max(len(batch[0]) for batch in scored_batches) < 1200


@pytest.mark.parametrize("target", ["positive", "POSITIVE"])
def test_a_targeted_attack_skips_texts_of_its_target(model, held_out, lexicon, target):
    results = create_recipe(lexicon, target=target)(model, *held_out)
    assert {result.outcome for result in results if result.label == 1} == {"skipped"}
    assert {result.prediction for result in results if result.outcome == "success"} == {1}
    with pytest.raises(advlens.InputError, match="choose from negative, positive"):
        create_recipe(lexicon, target="neutral")(model, *held_out)


def test_an_interrupted_attack_repeats_no_finished_model_call(model, held_out, lexicon, tmp_path, monkeypatch):
    monkeypatch.setattr("advlens.words.base._CHUNK_TOKENS", 200)
    recipe = create_recipe(lexicon)
    compute_logits = model.logits
    calls = []

    def run_attack(directory, max_calls=math.inf):
        def count_logits(texts):
            if len(calls) == max_calls:
                raise KeyboardInterrupt
            calls.append(len(texts))
            return compute_logits(texts)

        calls.clear()
        monkeypatch.setattr(model, "logits", count_logits)
        with record_progress(ProgressStore(directory, interval_seconds=0), "attack"):
            return recipe(model, *held_out)

    expected = run_attack(tmp_path / "uninterrupted")
    call_count = len(calls)
    with pytest.raises(KeyboardInterrupt):
        run_attack(tmp_path / "resumed", max_calls=call_count - 2)
    monkeypatch.setattr(model, "batch_tokens", 64)
    assert run_attack(tmp_path / "resumed") == expected
    # The last chunk's clean logits, and the two calls that were missing.
    assert len(calls) == 3 < call_count / 4


def test_progress_counts_texts_within_a_chunk(model, held_out, lexicon, monkeypatch):
    counts = []
    monkeypatch.setattr("advlens.words.base.advance_progress", counts.append)
    monkeypatch.setattr("advlens.words.scheduler.advance_progress", lambda: counts.append(1))
    with configure_execution(sharded=False, progress=True):
        create_recipe(lexicon, target="positive")(model, *held_out)
    assert sum(counts) == 48
    assert len(counts) > 20


def test_earlier_searches_finish_before_later_ones_start():
    events = []

    def serve_items(items):
        events.append(items)
        return items

    def run_search(search_index):
        for _ in range(2):
            yield BatchRequest(serve_items, [search_index] * 2, low_priority=True)
        return search_index

    assert run_batched_searches(list(map(run_search, range(3))), full_batch_size=4) == [0, 1, 2]
    assert events == [[0, 0, 1, 1], [0, 0, 1, 1], [2, 2], [2, 2]]


class BeamSearch(SearchMethod):
    def __init__(self, width: int = 4):
        self.width = width

    def search(self, text, context):
        beam = [context.original]
        while not beam[0].score.success:
            candidates = []
            for parent, _ in beam:
                edits = yield from context.propose_edits(parent)
                candidates += map(parent.apply_edit, edits)
            next_beam = yield from context.select_best(candidates, self.width, beam[0].score)
            if not next_beam:
                break
            beam = next_beam
        return beam[0]


class GradientGuidedSearch(SearchMethod):
    """Applies the edit with the largest first-order gain, and bypasses `select_best`."""

    def search(self, text, context):
        score = context.original.score
        while not score.success and (edits := (yield from context.propose_edits(text))):
            gains = yield from context.estimate_gains(text, edits)
            text = text.apply_edit(edits[gains.index(max(gains))])
            (score,) = yield from context.compute_scores([text])
        return SearchResult(text, score)


class InsertOrDelete(Transformation):
    def propose_edits(self, spans):
        edits = []
        for span in spans:
            edits.append([span.delete(), span.insert_before("awful boring"), span.insert_after("never")])
        return edits


@pytest.mark.parametrize("search", [BeamSearch(), GradientGuidedSearch()], ids=["beam", "gradient_guided"])
def test_a_custom_search_is_as_strong_as_the_greedy_one_and_keeps_the_budgets(model, held_out, lexicon, search):
    greedy_count = count_successes(create_recipe(lexicon)(model, *held_out))
    assert count_successes(create_recipe(lexicon, search=search)(model, *held_out)) >= greedy_count - 2
    targeted_results = create_recipe(lexicon, search=search, target="positive", max_word_fraction=0.2)(model, *held_out)
    assert count_successes(targeted_results) >= greedy_count / 3
    results = create_recipe(lexicon, search=search, max_queries=4, max_word_fraction=0.01)(model, *held_out)
    assert max(result.queries for result in results) <= 4
    assert max(len(result.substitutions) for result in results) == 1


def test_a_search_cannot_bypass_the_sentence_constraints(model, held_out, lexicon, monkeypatch):
    monkeypatch.setattr(Constraints, "check_windows", lambda _, pairs: [None] * len(pairs))
    constraints = Constraints(0.1, None, antonyms=True, grammar=False, encoder=TINY)
    results = Recipe(Neighbours(lexicon), constraints=constraints, search=GradientGuidedSearch())(model, *held_out)
    assert [result.adversarial for result in results] == held_out[0]


def test_a_transformation_can_insert_and_delete_words(model, held_out):
    results = Recipe(InsertOrDelete(), constraints=NO_CONSTRAINTS)(model, *held_out)
    new_texts = set()
    for result in results:
        inserted_count = 2 * result.adversarial.count("awful boring ")
        deleted_count = sum(not new_text for _, new_text in result.substitutions)
        original_count = len(result.original.split())
        assert len(result.adversarial.split()) == original_count + inserted_count - deleted_count
        assert result.words_changed == (inserted_count + deleted_count) / original_count <= 0.3
        assert not re.search("never|  | \\.", result.adversarial)
        new_texts.update(new_text[:12] for _, new_text in result.substitutions)
    assert new_texts == {"", "awful boring"}
    assert count_successes(results) > 5


def test_a_transformation_that_returns_strings_is_rejected(model, held_out):
    class ReturnsStrings(Transformation):
        def propose_edits(self, spans):
            return [["odd"] for _ in spans]

    with pytest.raises(advlens.InputError, match=r"ReturnsStrings.propose_edits returned 'odd'.*span.substitute"):
        Recipe(ReturnsStrings(), constraints=NO_CONSTRAINTS)(model, *held_out)


def test_settings_name_every_option_that_changes_the_result(lexicon):
    settings = create_recipe(lexicon, search=BeamSearch(8), name="any").get_settings()
    assert settings["search"] == {"class_path": f"{__name__}.BeamSearch", "init_args": {"width": 8}}
    assert settings["candidates"]["class_path"] == "advlens.words.Neighbours"
    assert settings["candidates"]["init_args"]["limit"] == 20
    assert settings["constraints"]["grammar"] is False
    expected_keys = [
        "class_path",
        "candidates",
        "ranking",
        "constraints",
        "max_word_fraction",
        "max_queries",
        "target",
        "search",
    ]
    assert list(settings) == expected_keys


def test_an_attack_that_does_not_fit_the_data_gives_no_number(model, lexicon):
    german_texts = ["Die Regierung hat gestern einen neuen Haushalt für das kommende Jahr beschlossen."] * 10
    labels = model.logits(german_texts).argmax(1)
    english_only = Constraints(None, None, antonyms=True, encoder=None)
    with pytest.raises(advlens.NotApplicable, match="English dictionary"):
        Recipe(Neighbours(lexicon), constraints=english_only)(model, german_texts, labels)
    recipe = create_recipe(lexicon)
    with pytest.raises(advlens.NotApplicable, match="no allowed edit"):
        build_attack_result(recipe, recipe(model, german_texts, labels), range(10), model.label_names)
    assert Recipe(Characters(), constraints=english_only)(model, german_texts, labels)[0].queries > 1


def test_a_plural_with_an_entry_of_its_own_is_no_singular():
    assert not have_same_inflection("film", "movies") and not have_same_inflection("hour", "minutes")
    assert have_same_inflection("films", "movies") and have_same_inflection("story", "series")


def test_default_constraints_reject_antonyms_negations_and_wrong_inflections():
    allowed_pairs = [("terrible", "horrible"), ("films", "movies")]
    rejected_pairs = [
        ("terrible", "wonderful"),
        ("terrible", "never"),
        ("terrible", "terribly"),
        ("good", "bad"),
        ("increased", "decreased"),
        ("films", "movie"),
        ("happy", "unhappy"),
        ("hypertension", "hypotension"),
    ]
    assert Constraints().check_substitutions(allowed_pairs + rejected_pairs) == [True] * 2 + [False] * 8
    assert not any(NO_CONSTRAINTS.check_substitutions([("odd", word) for word in ("eighty", "arent", "not bad")]))
    similar, dissimilar = Constraints().check_windows([("a fine film", "a fine movie"), ("a fine film", "a fine fish")])
    assert similar > 0.85
    assert dissimilar is None


def test_strict_constraints_apply_the_fluency_and_entailment_thresholds(monkeypatch):
    log_probabilities = {"original": -10.0, "fluent": -14.0, "disfluent": -16.0, "not entailed": -10.0}

    def score_fluency(texts):
        return torch.tensor([log_probabilities[text] for text in texts])

    def score_entailment(pairs):
        return torch.tensor([0.6 if edited == "not entailed" else 0.8 for _, edited in pairs])

    monkeypatch.setattr("advlens.words.constraints.load_fluency_scorer", lambda _: score_fluency)
    monkeypatch.setattr("advlens.words.constraints.load_entailment_scorer", lambda _: score_entailment)
    pairs = [("original", edited) for edited in ("disfluent", "fluent", "not entailed")]
    assert Constraints(None, strict=True).check_windows(pairs) == [None, 1.0, None]


@pytest.mark.slow
def test_strict_constraints_reject_an_edit_that_is_disfluent_or_not_entailed():
    text = "The film was a real pleasure to watch with my children."
    edits = [text.replace("film", "movie"), text.replace("watch", "watches"), text.replace("children", "parents")]
    similarities = Constraints(0.5, strict=True).check_windows([(text, edited) for edited in edits])
    assert [similarity is not None for similarity in similarities] == [True, False, False]


@pytest.mark.slow
def test_encoder_neighbours_include_synonyms():
    assert "movie" in propose_words(Neighbours(), "film")


def test_the_masked_model_proposes_synonyms():
    assert "movie" in propose_words(MaskedLM(TINY), "film", "we watched the ", " at the cinema.")


def test_misspellings_keep_the_first_and_last_letters():
    assert propose_words(Characters(), "bad") == []
    misspellings = set(propose_words(Characters(), "Wonderful"))
    assert len(misspellings) > 8
    for misspelling in misspellings:
        assert re.fullmatch("W.{6,8}l", misspelling)


@pytest.mark.skipif(not Path("/usr/share/wordnet/data.noun").exists(), reason="WordNet is not installed (wordnet-base)")
def test_wordnet_synonyms_are_inflected():
    wordnet = WordNet("/usr/share/wordnet")
    assert "movies" in propose_words(wordnet, "films")
    assert "started" in propose_words(wordnet, "began")


@pytest.mark.parametrize("path", OVERLAY_PATHS, ids=lambda path: path.stem)
def test_a_config_that_only_adjusts_a_recipe_is_rejected_as_a_recipe(path):
    with pytest.raises(advlens.InputError, match="only adjusts a recipe"):
        load_recipe(path)


@pytest.mark.parametrize("path", RECIPE_PATHS, ids=lambda path: path.stem)
def test_every_shipped_recipe_loads_and_lists_its_departures(path):
    assert load_recipe(path).name.lower() == path.stem
    assert "# Departures:" in path.read_text()


def test_max_words_is_rejected_with_the_upgrade_step(data_file, tmp_path, capsys):
    message = "max_words is now max_word_fraction"
    with pytest.raises(advlens.InputError, match=message):
        Recipe(Characters(), max_words=1)
    path = tmp_path / "old.yaml"
    path.write_text((ROOT / "configs/attack/bae.yaml").read_text().replace("max_word_fraction", "max_words"))
    with pytest.raises(advlens.InputError, match=message):
        load_recipe(path)
    for option in (f"--config={path}", "--attack.recipe.max_words=1"):
        assert run_command("attack", tmp_path / "run", data_file, option, config="attack/bae") == 2
        assert message in capsys.readouterr().err


def test_the_attack_command_writes_its_table_and_highlights_edits(standard_run, data_file, lexicon, tmp_path):
    options = [
        f"--model.name={standard_run}",
        f"--attack.recipe.candidates.path={lexicon}",
        "--attack.recipe.constraints={similarity: null, word_similarity: null, antonyms: true}",
        f"--attack.recipe.search={__name__}.BeamSearch",
        "--attack.recipe.search.width=2",
        "--wandb.mode=offline",
    ]
    assert run_command("attack", tmp_path, data_file, *options, config="attack/textfooler") == 0
    table = pd.read_csv(tmp_path / "results" / "attacks.csv")
    run = advlens.Run(tmp_path)
    assert ",".join(table) == (
        "original,adversarial,label,outcome,prediction,queries,words_changed,similarity,sieve,correct,label_name,"
        "prediction_name,row"
    )
    assert len(table) == run.info["data"]["sizes"]["test"]
    assert run.metrics["test/attack/accuracy"] == (table.outcome == "failed").mean() < 0.5
    assert "<del>good</del><ins>" in (tmp_path / "report.html").read_text()
    for path in (tmp_path / "wandb").rglob("*"):
        assert not path.is_file() or b"found the" not in path.read_bytes()


@pytest.mark.slow
def test_training_against_an_attack_lowers_its_success_rate(model, data_file, tmp_path):
    path = tmp_path / "typos.yaml"
    path.write_text(
        "attack: {recipe: {class_path: advlens.words.Recipe, init_args: {max_word_fraction: 0.1, "
        "candidates: {class_path: advlens.words.Characters}, "
        "constraints: {similarity: null, word_similarity: null, antonyms: true, encoder: null}}}}"
    )
    options = [f"--model.recipe={path}", f"--attack.recipe={path}", "--model.share=0.5", "--trainer.max_epochs=4"]
    assert run_fit(tmp_path / "run", data_file, *options, config="word_robust") == 0
    texts, labels = zip(*generate_reviews(200, seed=3), strict=True)
    error_counts = []
    for victim in (model, advlens.Classifier.load(tmp_path / "run")):
        error_counts.append(sum(result.outcome != "failed" for result in load_recipe(path)(victim, texts, labels)))
    assert error_counts[1] < error_counts[0] / 2
    assert "test/attack/success_rate" in advlens.Run(tmp_path / "run").metrics


def test_a_new_file_is_attacked_whole_and_a_training_file_only_where_held_out(standard_run, data_file, tmp_path):
    new_reviews = [(f"Overall: {text}", label) for text, label in generate_reviews(30, seed=9)]
    new_file = write_csv(tmp_path / "new.csv", new_reviews)
    for source, expected in [(new_file, 30), (data_file, advlens.Run(standard_run).info["data"]["sizes"]["test"])]:
        data = TextDataModule(str(source))
        data.exclude_training_texts([str(standard_run / "model")], use_whole_file=True)
        data.setup("test")
        assert len(data.tables["test"]) == expected
