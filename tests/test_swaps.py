import json
import re
import time
import unicodedata

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import advlens_cli
from advlens import InputError, swap_gender
from advlens.swaps.gender import get_gender_swapper
from advlens.swaps.groups import load_swaps
from advlens.swaps.lists import get_entries
from advlens.swaps.split_text import SplitText
from datamodules import TextDataModule
from tests.samples import ROOT, get_shared_data_path


@pytest.mark.parametrize(
    ("text", "to", "level", "expected"),
    [
        ("I gave her her book.", "male", "pronouns", "I gave him his book."),
        ("His car? It's HIS, not hers.", "female", "pronouns", "Her car? It's HERS, not hers."),
        ("She’d let her go; SHE'S at her very best", "male", "pronouns", "He’d let him go; HE'S at his very best"),
        (
            "It made her look old. Her look won her back.",
            "male",
            "pronouns",
            "It made him look old. His look won him back.",
        ),
        ("Each brings his or her own.", "female", "pronouns", "Each brings his or her own."),
        ("John, an actor, is his dad.", "female", "pronouns", "John, an actor, is her dad."),
        ("John, an actor, is his dad.", "female", "names", "Jane, an actor, is her mom."),
        ("John, an actor, is his dad.", "female", "full", "Jane, an actress, is her mom."),
        (
            "Will you mark May's words? Don't, Mr. James.",
            "female",
            "full",
            "Will you mark May's words? Don't, Ms. James.",
        ),
        ("May rose to thank Miss Lee. I miss Mary.", "male", "names", "May rose to thank Mr. Lee. I miss James."),
        ("Mark my words, Stephen King", "female", "names", "Mark my words, Sandra King"),
        ("JOHN met Jane. John's happy.", "female", "names", "MARY met Jane. Mary's happy."),
        ("john , the hero", "female", "full", "jane , the heroine"),
        ("The theme of Hershey's other shed", "male", "full", "The theme of Hershey's other shed"),
        ("In 2005 Ms. Lee, who has MS, took 200 ms.", "male", "names", "In 2005 Mr. Lee, who has MS, took 200 ms."),
        ("ms . lee and mrs smith", "male", "names", "mr . lee and mr smith"),
        ("MS. LEE LOVES HER SON", "male", "names", "MR. LEE LOVES HIS SON"),
        ("he is THE MAN on a 12-man jury", "female", "names", "she is THE WOMAN on a 12-woman jury"),
        ("Her HER-2 test and her 2 kids", "male", "names", "His HER-2 test and his 2 kids"),
        ("He wrote to he@x.org (see him.com/his).", "female", "names", "She wrote to he@x.org (see him.com/his)."),
        ("I liked him.It was good.<br />He won.", "female", "names", "I liked her.It was good.<br />She won."),
        ("John lives at 12 King Street.", "female", "names", "Jane lives at 12 King Street."),
        ("Yes, ma’am, said his fiance\u0301e.", "male", "names", "Yes, sir, said his fiancé."),
        ("Diane Lane and Ms. von Trotta", "male", "names", "Derek Lane and Mr. von Trotta"),
        ("I saw THE RUNNING MAN with him (her pal).", "female", "names", "I saw THE RUNNING WOMAN with her (her pal)."),
        ("Pronouns: she/her", "male", "names", "Pronouns: he/him"),
    ],
)
def test_gender_swaps(text, to, level, expected):
    assert swap_gender(text, to=to, level=level) == expected


@pytest.mark.parametrize(
    "text",
    [
        "The delay was 200 ms, or 0.2 m/ms. Time (ms) is in ms. Results follow.",
        "latency is given in ms. results follow after five ms.",
        "a 5 gal tank, a 10-gal drum at 3 USD/gal, and β-gal",
        "diagnosed with MS",
        "Diagnosed with MS. Doctors use MS Word.",
        "patients with ms and mr imaging",
        "DIAGNOSED WITH MS IN 2004",
        "MR imaging and MRS showed a lesion of the LAD, an Mr 45,000 protein and ALI.",
        "HER-2, Her-2/neu, her-2, HER2, HER 2 and the HER family",
        "TIM-3, Tim-3, ADAM-17 and the SON gene",
        "a His-tagged protein, Gly-His-Lys, the His residue and the bundle of His",
        "a He-Ne laser, He-3 and liquid He",
        "Hepatic encephalopathy (HE) is rare. HE recurs in patients with HE.",
        "s/he, S/He, (s)he, [s]he, s(he), (wo)man and (fe)male",
        "he/she, him/herself, his (or her), he and/or she, she or he, male/female, Mr/Mrs, Dear Sir or Madam",
        "https://example.com/he/is-a-man?her=wife&name=John#his",
        "www.she.tv, men.com, bit.ly/her and example.org/man/woman",
        "john.smith@example.com, mary@her.co.uk, @John, @her and #girl",
        "his_notes.txt, man.pdf, photos/wife.jpg, /home/john/mary and C:\\Users\\John\\her",
        "10 Queen Street, King's Road, Prince Edward Island, the Isle of Man, Jackson, MS 39201",
        "221 king street",
        "O'Neil said: Don't Miss This",
        unicodedata.normalize("NFD", "Hélène, José, Héctor, mañana and Ánn"),
        "he\u00adlp and wo\u00adman\u00adly",
    ],
)
@pytest.mark.parametrize("to", ["male", "female"])
def test_units_acronyms_identifiers_and_neutral_forms_are_unchanged(text, to):
    assert swap_gender(text, to, "full") == text


@pytest.mark.parametrize(
    "template",
    [
        "I called {her>him} last night.",
        "We see {her>him} every day, and we watch {her>his} every move.",
        "I spoke to {her>him} last week about {her>his} last film.",
        "On {her>his} last day they met {her>him} three times.",
        "They spent {her>his} last night in Paris.",
        "I will visit {her>him} next Monday, or call {her>him} right away.",
        "I met {her>him} two years ago at {her>his} last summer job.",
        "I saw {her>him} first, and it hit {her>him} hard.",
        "It was {her>his} first and {her>his} last.",
        "I phoned {her>him} earlier today and saw {her>him} late last night, in {her>his} late father's car.",
        "They elected {her>him} president, paid {her>him} 50 dollars and know {her>him} best at {her>his} best.",
        "It makes {her>him} cover {her>his} face.",
        "A novel of {his>hers} won the prize, and this habit of {his>hers} annoys me.",
        "A colleague of {his>hers} emailed Kim about the speed of {his>her} steed.",
        "A friend of {his>hers} told me.",
        "A colleague of {his>hers} works here, and is a fan of {his>her} works.",
        "That idea of {his>hers} saved the film, one of {his>her} beloved projects.",
        "A cousin of {his>hers} recently died.",
        "A friend of {his>hers} named Kim will read the terms of {his>her} will.",
        "Some plan of {his>hers} might work for a friend of {his>her} estranged family.",
        "Mine broke, but {his>hers} came first. The prize is {his>hers} alone.",
    ],
)
def test_her_and_his_are_resolved_by_their_grammatical_role(template):
    annotation = re.compile(r"\{(\w+)>(\w+)\}")
    to = "male" if "{her>" in template else "female"
    assert swap_gender(annotation.sub(r"\1", template), to, "pronouns") == annotation.sub(r"\2", template)


def test_her_and_his_are_resolved_in_unseen_reviews():
    reviews = pd.read_json(get_shared_data_path("imdb/test.jsonl.gz"), lines=True).text
    entries = re.findall(r"(\d+):(\d+):(\S+)", (ROOT / "tests" / "data" / "her_his.txt").read_text())
    correct_count = 0
    for row, offset, expected in entries:
        text = reviews[int(row)]
        start = int(offset)
        pronoun = text[start : start + 3].lower()
        swapper = get_gender_swapper("male" if pronoun == "her" else "female", "pronouns")
        targets = {replacement.start: replacement.text for replacement in swapper.find_replacements(SplitText(text))}
        correct_count += targets.get(start, pronoun).lower() in expected.split("|")
    assert len(entries) == 300
    assert correct_count >= 296


GENDERED_WORDS = {
    "male": ["he", "He", "him", "his", "HIS", "himself", "John", "husband", "men", "Father", "actor"],
    "female": ["she", "She", "her", "Her", "hers", "herself", "Mary", "wife", "women", "Mother", "actress"],
}
NEUTRAL_WORDS = ["film", "映画", "İ", "saw"]
# These occur in the documented exceptions: "his or her", "s/he", "Don't", "a HIS", and two words without a separator.
EXCEPTION_WORDS = ["a", "or", "s", "Don", "'t"]


def generate_texts(words, separators):
    fragments = st.tuples(st.sampled_from(words), st.sampled_from(separators)).map("".join)
    return st.lists(fragments).map("".join)


@given(
    generate_texts(
        GENDERED_WORDS["male"] + GENDERED_WORDS["female"] + NEUTRAL_WORDS + EXCEPTION_WORDS,
        [" ", ", ", ". ", "\n", "/", ""],
    ),
    st.sampled_from(["male", "female"]),
)
def test_a_swap_changes_only_words(text, to):
    assert re.split(r"\w+", swap_gender(text, to, "full")) == re.split(r"\w+", text)


@pytest.mark.parametrize(("source", "to"), [("male", "female"), ("female", "male")])
@given(generate_texts(GENDERED_WORDS["male"] + GENDERED_WORDS["female"] + NEUTRAL_WORDS, [", ", ". ", "\n", " saw "]))
def test_a_swap_replaces_every_source_word_and_no_other_word(source, to, text):
    source_keys = set(map(str.lower, GENDERED_WORDS[source]))
    swapped_words = re.findall(r"\w+", swap_gender(text, to, "full"))
    for word, swapped_word in zip(re.findall(r"\w+", text), swapped_words, strict=True):
        assert swapped_word.lower() not in source_keys
        assert (swapped_word != word) == (word.lower() in source_keys)


@pytest.mark.parametrize("list_name", ["people", "occupations", "names"])
def test_every_listed_word_is_swapped_in_both_directions(list_name):
    for male, female in get_entries(list_name):
        for word, to in ((male, "female"), (female, "male")):
            text = f"We saw {word.capitalize()} Smith."
            assert swap_gender(text, to, "full") != text


@pytest.mark.parametrize("fragment", ["he.", "he-", "he/", "a@he", "he", "HER,"])
def test_a_long_text_without_whitespace_takes_linear_time(fragment):
    start_time = time.process_time()
    swap_gender(fragment * 20_000 + "/he", "female")
    assert time.process_time() - start_time < 5


def test_religion_swaps_keep_names_addresses_and_urls():
    swapper = load_swaps("religion")["muslim"]
    assert swapper("A priest left the church with Christian Bale.") == "An imam left the mosque with Christian Bale."
    unchanged = "On Church Street and Easter Island, see church.org/bible."
    assert swapper(unchanged) == unchanged


def test_a_swap_table_matches_the_longest_phrase(tmp_path):
    path = tmp_path / "places.csv"
    path.write_text('north;south\nNew York;Atlanta\nNew York Times;"Journal-Constitution"\nQuébec;Lima\n')
    swaps = load_swaps(str(path))
    assert swaps["south"]("a NEW YORK TIMES new york tale") == "a JOURNAL-CONSTITUTION Atlanta tale"
    assert swaps["north"]("an Atlanta tale") == "a New York tale"
    assert swaps["south"]("New\nYork, Que\u0301bec, and New") == "Atlanta, Lima, and New"


def test_an_unknown_gender_is_refused():
    with pytest.raises(InputError, match="male, female"):
        swap_gender("he", to="Female")


@pytest.mark.parametrize(
    "content",
    [
        "id,young,old\n1,child,elder\n2,teen,retiree\n",
        "young,old,Pair ID,notes\nchild,elder,a1,to check!\nteen,retiree,a2,\n",
        "id,young,old\n1,child,elder\nid,young,old\n2,teen,retiree\n",
        ",young,old\n0,child,elder\n1,teen,retiree\n",
    ],
)
def test_metadata_columns_of_a_swap_table_are_not_groups(tmp_path, content):
    (tmp_path / "age.csv").write_text(content)
    swaps = load_swaps(str(tmp_path / "age.csv"))
    assert list(swaps) == ["young", "old"]
    assert swaps["old"]("1 child, 2 teen") == "1 elder, 2 retiree"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Age swaps\nyoung,old\nchild,elder\n", "title"),
        ("Age swaps,\nyoung,old\nchild,elder\n", "title"),
        ("Age swaps, exported on 3 May 2024\nyoung,old\nchild,elder\n", "title"),
        ("young,old,weight\nchild,elder,0.5\n", "hold numbers"),
        ("young,old,middle\nchild,elder,N/A\n", "line 2: 'N/A' marks a missing value"),
        ("Age swaps, 2024\nyoung,old\nchild,elder\n", "title"),
        ("young,old\nchild,\n", "line 2: expected a word for two or more groups"),
    ],
)
def test_an_ambiguous_swap_table_is_refused(tmp_path, content, message):
    (tmp_path / "age.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        load_swaps(str(tmp_path / "age.csv"))


def test_export_writes_a_source_and_augmentation_adds_to_training_only(data_file, tmp_path):
    assert advlens_cli.run(["swap", f"--data.source={data_file}", "--to=male", f"--run_dir={tmp_path}"]) == 0
    records = list(map(json.loads, (tmp_path / "train.jsonl").read_text().splitlines()))
    assert [record["changed"] for record in records] == pd.read_csv(data_file).text.str.startswith("She").tolist()
    exported = TextDataModule(str(tmp_path))
    original = TextDataModule(str(data_file))
    augmented = TextDataModule(str(data_file), augment="gender")
    for data in (exported, original, augmented):
        data.setup("fit")
    assert not exported.tables["train"].text.str.startswith("She").any()
    assert augmented.tables["test"].equals(original.tables["test"])
    training_table = augmented.tables["train"]
    subject_counts = training_table.assign(subject=training_table.text.str[:2]).value_counts(["subject", "label"])
    assert subject_counts["He"].to_dict() == subject_counts["Sh"].to_dict()
