"""BBAEG: vocabularies, numbers, taggers and sieves, and the commands for its table and its human study."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import advlens
import advlens_cli
from advlens.biomed import Biomedical, HuggingFaceTagger, SpacyTagger
from advlens.biomed.numbers import find_number_spans
from advlens.biomed.vocabulary import Vocabulary, load_vocabulary
from advlens.biomed.vocabulary_files import read_vocabulary
from advlens.ratings import compute_krippendorff_alpha
from advlens.words import AttackedText, Constraints, Recipe
from advlens.words.attacked_text import crop_text
from tests.samples import ROOT, TINY, get_shared_data_path, run_fit

ENTRIES = [
    ["Renal Insufficiency", "Failure, Renal", "kidney failure NOS", "Acute Kidney Failure (disorder)"],
    ["Diabetes Mellitus, Type 1", "Type I Diabetes Mellitus"],
    ["Headache", "Ocular Headache", "Sharp Headache", "Hemicrania"],
    ["Fever", "Pyrexia", "Fevers"],
    ["Arthritis", "Polyarthritis"],
    ["Water"],
    ["Family"],
]
OBO_FILE = """format-version: 1.2

[Term]
name: Fever ! a comment
synonym: "Pyrexia" EXACT []
synonym: "Heat" RELATED []

[Term]
name: Old
is_obsolete: true
"""


def test_mentions_have_exact_ranges_and_only_exact_synonyms():
    vocabulary = Vocabulary(ENTRIES)
    text = "Her family gave water for fever, type-I diabetes mellitus and Renal failure."
    mentions = [text[start:end] for start, end in vocabulary.find_mentions(text)]
    assert mentions == ["fever", "type-I diabetes mellitus", "Renal failure"]
    assert vocabulary.get_synonyms("renal failure") == ["Renal Insufficiency", "kidney failure"]
    assert vocabulary.get_synonyms("fever") == ["Pyrexia"]
    for mention in ("headache", "arthritis", "acute kidney failure"):
        assert vocabulary.get_synonyms(mention) == []


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("terms.obo", OBO_FILE),
        ("crlf.obo", OBO_FILE.replace("\n", "\r\n")),
        ("terms.csv", "DrugBank ID,Accession Numbers,Common name,CAS,Synonyms\nDB1,A | B,Fever,1,Pyrexia | \n"),
        ("terms.jsonl", '{"id": "1", "name": "Fever", "synonyms": ["Pyrexia"]}\n'),
    ],
    ids=lambda value: value[:10],
)
def test_every_vocabulary_format_gives_the_same_entries(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_vocabulary(tmp_path / name) == [["Fever", "Pyrexia"]]


def test_synonyms_saved_as_a_python_list_are_rejected(tmp_path):
    pd.DataFrame({"name": ["Fever"], "synonyms": [["Pyrexia"]]}).to_csv(tmp_path / "terms.csv")
    with pytest.raises(advlens.InputError, match=r"line 2: the synonyms .* are a list written as text"):
        read_vocabulary(tmp_path / "terms.csv")


def test_the_default_tagger_finds_most_annotated_mentions():
    table = pd.read_json(get_shared_data_path("ade/entities.jsonl.gz"), lines=True)
    drug_hits = []
    effect_hits = []
    for row in table.itertuples():
        mentions = {row.text[start:end].lower() for start, end in load_vocabulary().find_mentions(row.text)}
        drug_hits += [drug.lower() in mentions for drug in row.drugs]
        effect_hits += [effect.lower() in mentions for effect in row.effects]
    assert np.mean(drug_hits) >= 0.85
    assert np.mean(effect_hits) >= 0.45


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5 mg", {"5": "five"}),
        ("0.05 mg in 1,200 ml", {"0.05": "zero point zero five", "1,200": "one thousand two hundred"}),
        ("for 5-10 days, in 12%", {"5-10": "five to ten", "12%": "twelve percent"}),
        ("Type II in a 45-year-old", {"II": "Two", "45": "forty-five"}),
        ("after twenty-one days", {"twenty-one": "21"}),
        ("I saw one of two hundred get IV B12, 120/80, -5, 10(9), 1:100, 3-4-2001 and two 5 mg pills", {}),
        ("in two tenths of three billion", {}),
    ],
)
def test_respellings_preserve_the_value(text, expected):
    spans = [span for span in find_number_spans(text) if span.respellings]
    assert {text[span.start : span.end]: span.respellings[0] for span in spans} == expected


@given(st.integers(2, 99))
def test_respelling_a_number_twice_restores_it(value):
    (spelling,) = next(find_number_spans(f"for {value} doses")).respellings
    assert next(find_number_spans(f"for {spelling} doses")).respellings == (str(value),)


def test_negations_units_handles_and_links_are_not_editable():
    text = "@doc_fever No fever after 5 mg daily of methotrexate, not good #fever http://x.org/fever x.org/fever"
    (special_spans,) = Biomedical(masked_model=TINY).find_special_spans([text])
    editable_words = []
    for span in AttackedText.create(crop_text(text, [(0, len(text))]), special_spans).spans:
        if span.kind == "word" or span.synonyms or span.respellings:
            editable_words.append(text[span.start : span.end])
    assert editable_words == ["fever", "5", "methotrexate", "good"]


def test_the_most_similar_sieve_wins_and_entities_become_only_their_synonyms(model, held_out):
    texts = [text.replace("found the", "had fever for 5 days and found the") for text in held_out[0][:20]]
    labels = held_out[1][:20]
    recipe = Recipe(Biomedical(masked_model=TINY), constraints=Constraints(0.6, 0.3, antonyms=True))
    results_by_ablation = [ablation(model, texts, labels) for ablation in recipe.create_ablations()]
    assert len(results_by_ablation) == 7
    assert results_by_ablation[0] == recipe(model, texts, labels)
    assert sum(result.outcome == "success" for result in results_by_ablation[0]) > 10
    for combined, *single_sieve_results in zip(*results_by_ablation[:4], strict=True):
        assert re.search(r"had (fever|pyrexia) for (5|five) days", combined.adversarial)
        similarities = [result.similarity for result in single_sieve_results if result.outcome == "success"]
        assert combined.similarity == pytest.approx(max(similarities, default=None))


def test_a_spacy_pipeline_can_tag(tmp_path):
    spacy = pytest.importorskip("spacy", reason="spaCy is not installed")
    pipeline = spacy.blank("en")
    pipeline.add_pipe("entity_ruler").add_patterns([{"label": "DISEASE", "pattern": "renal failure"}])
    pipeline.to_disk(tmp_path)
    ((span,),) = Biomedical(tagger=SpacyTagger(str(tmp_path))).find_special_spans(["fever and renal failure"])
    assert (span.start, span.end) == (10, 23)
    assert "kidney failure" in span.synonyms


def test_a_token_classifier_tags_entities(tmp_path):
    classifier = transformers.AutoModelForTokenClassification.from_pretrained(TINY, id2label={0: "O", 1: "B-DRUG"})
    classifier.classifier.bias.data = torch.tensor([0.0, 100.0])
    classifier.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(TINY).save_pretrained(tmp_path)
    assert HuggingFaceTagger(str(tmp_path))(["Warfarin  helps"]) == [[(0, 8), (10, 15)]]


def test_han_trains_reloads_and_is_attacked_like_any_model(data_file, held_out, tmp_path):
    options = ["--trainer.max_epochs=4"]
    for probe in ("robustness", "subspace"):
        options += [f"--probes.{probe}.samples=32", f"--probes.{probe}.every_n_epochs=0"]
    assert run_fit(tmp_path, data_file, *options, config="ade/han", probes=["robustness", "subspace"]) == 0
    han = advlens.Classifier.load(tmp_path)
    assert advlens.robust_accuracy(han, *held_out, advlens.PGD(eps=0)) > 0.9
    assert advlens.robust_accuracy(han, *held_out, advlens.PGD(eps=2)) < 0.9
    texts = ["Good. Bad film! And more; yes", "dull", "One. Two."]
    torch.testing.assert_close(han.logits(texts), torch.cat([han.logits([text]) for text in texts]))


@pytest.fixture
def recipe_path(tmp_path):
    """The shipped BBAEG config, with a tiny masked model and a lower similarity."""
    config = (ROOT / "configs/attack/bbaeg.yaml").read_text()
    path = tmp_path / "small.yaml"
    path.write_text(config.replace("distilbert/distilbert-base-uncased", TINY).replace("0.8 #", "0.5 #"))
    return path


@pytest.fixture
def data_options(data_file):
    return [f"--data.source={data_file}", "--data.max_test=24", "--wandb.mode=disabled"]


def test_the_table_command_runs_every_ablation(standard_run, recipe_path, data_options, tmp_path):
    options = [f"--recipes=[{recipe_path}]", f"--run_dir={tmp_path}/table", "--victims", str(standard_run)]
    assert advlens_cli.run(["table", *data_options, *options]) == 0
    accuracy = advlens.Run(tmp_path / "table").table("table").set_index("attack").accuracy
    assert len(accuracy) == 7
    assert accuracy["BBAEG"] == accuracy.min() < accuracy["BBAEG, only numbers"]


def test_an_attack_becomes_a_sheet_and_then_ratings(standard_run, recipe_path, data_options, tmp_path):
    options = [f"--config={recipe_path}", f"--run_dir={tmp_path}/attack", f"--model.name={standard_run}"]
    assert advlens_cli.run(["attack", *options, *data_options]) == 0
    attacks_path = tmp_path / "attack" / "results" / "attacks.csv"
    attacks_path.write_text(re.sub(r"\b(He|She|I) ", "=SUM(1) ", attacks_path.read_text()))
    assert advlens_cli.run(["sheet", f"{tmp_path}/attack", f"--run_dir={tmp_path}/sheet"]) == 0
    sheet = pd.read_csv(tmp_path / "sheet" / "sheet.csv")
    key = pd.read_csv(tmp_path / "sheet" / "key.csv")
    assert list(sheet) == ["id", "text", "label", "naturalness"]
    assert sheet.text.str.startswith("'=").all()
    assert key.row.is_unique

    ratings = sheet.assign(label=key.label.str.upper(), naturalness=np.where(key.version == "original", 5, 2))
    ratings.to_csv(tmp_path / "first.csv", sep=";")
    ratings[::-1].iloc[1:].to_csv(tmp_path / "second.csv")
    paths = [f"{tmp_path}/{name}" for name in ("sheet/key.csv", "first.csv", "second.csv")]
    assert advlens_cli.run(["ratings", *paths, f"--run_dir={tmp_path}/ratings", "--wandb.mode=disabled"]) == 0
    metrics = advlens.Run(tmp_path / "ratings").metrics
    assert metrics["adversarial/accuracy"] == metrics["label_agreement"] == 1
    assert metrics["adversarial/naturalness"] == 2
    assert metrics["original/naturalness"] == 5
    ratings.assign(naturalness=7).to_csv(tmp_path / "second.csv")
    assert advlens_cli.run(["ratings", *paths, f"--run_dir={tmp_path}/invalid"]) == 2


def test_agreement_matches_krippendorffs_worked_example():
    nan = np.nan
    ratings_by_rater = [
        [1, 2, 3, 3, 2, 1, 4, 1, 2, nan, nan, nan],
        [1, 2, 3, 3, 2, 2, 4, 1, 2, 5, nan, 3],
        [nan, 3, 3, 3, 2, 3, 4, 2, 2, 5, 1, nan],
        [1, 2, 3, 3, 2, 4, 4, 1, 2, 5, 1, nan],
    ]
    ratings = np.array(ratings_by_rater).T
    assert compute_krippendorff_alpha(ratings, True) == pytest.approx(0.743, abs=1e-3)
    assert compute_krippendorff_alpha(ratings, False) == pytest.approx(0.849, abs=1e-3)
