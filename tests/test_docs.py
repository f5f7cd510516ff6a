"""The manual's examples run, its commands parse, its API page lists the exports, and its links resolve."""

import inspect
import pkgutil
import re
import shlex
import sys
from collections import Counter
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import pytest
import torch
import transformers

import advlens
import advlens_cli
from benchmarks.faults import build_arguments, read_results
from benchmarks.processes import write_tiny_data, write_tiny_model
from lightning_modules import PGDClassifier

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")])
MAX_EXAMPLE_LINES = 30
CODE_BLOCK = re.compile(r"^```.*?^```$", re.MULTILINE | re.DOTALL)
# A code block whose preceding line of text names its file.
NAMED_CODE_BLOCK = re.compile(r"`(\w+\.(?:py|yaml))`[^`\n]*:\n\n```\w+\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND_LINE = re.compile(r"^ *(?:srun )?python main\.py (.+)$", re.MULTILINE)
LINK_TARGET = re.compile(r"\]\(([^)\s]+)\)")
API_SECTION = re.compile(r"^(#{2,3}) `([\w.]+)`\n(.*?)(?=^##|\Z)", re.MULTILINE | re.DOTALL)
API_ROW = re.compile(r"^\| `(\w+)(?:\((.*?)\))?` \|", re.MULTILINE)
ENTRY_POINTS = {
    "my_probe": "ShiftProbe.measure",
    "momentum": "MomentumPGD.compute_next_delta",
    "logit_pairing": "LogitPairingLoss.compute_loss",
    "hill_climbing": "HillClimbing.search",
    "adverbs": "Adverbs.propose_edits",
    "albert": "AlbertArchitecture.map_layers",
}


def read_page(path):
    return path.read_text(encoding="utf-8")


def read_examples():
    """Return the content of each example file, by its name."""
    pages = read_page(DOCS / "extending.md") + read_page(DOCS / "writing-a-probe.md")
    return dict(NAMED_CODE_BLOCK.findall(pages))


def write_tiny_albert(directory):
    """Save a random ALBERT with the tokenizer of the tiny BERT, and return `directory`."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(write_tiny_model(directory.with_name("bert")))
    sizes = {"embedding_size": 16, "hidden_size": 24, "intermediate_size": 32, "max_position_embeddings": 32}
    config = transformers.AlbertConfig(
        vocab_size=len(tokenizer), num_hidden_layers=2, num_attention_heads=2, initializer_range=0.2, **sizes
    )
    torch.manual_seed(0)
    transformers.AlbertModel(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def count_calls(method, call_counts, key):
    def call_method(*args, **kwargs):
        call_counts[key] += 1
        return method(*args, **kwargs)

    return call_method


@pytest.fixture
def call_counts(tmp_path, monkeypatch):
    """Work in a directory with the example files, and count the calls of each example's main method."""
    for name, content in read_examples().items():
        (tmp_path / name).write_text(content, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    counts = Counter()
    for module_name, entry_point in ENTRY_POINTS.items():
        class_name, method_name = entry_point.split(".")
        example_class = getattr(import_module(module_name), class_name)
        setattr(example_class, method_name, count_calls(getattr(example_class, method_name), counts, module_name))
    with chdir(tmp_path):
        yield counts
    for module_name in ENTRY_POINTS:
        del sys.modules[module_name]


def test_each_extension_has_a_short_example_and_a_config():
    examples = read_examples()
    assert {Path(name).stem for name in examples} == set(ENTRY_POINTS)
    for module_name, entry_point in ENTRY_POINTS.items():
        assert len(examples[f"{module_name}.py"].splitlines()) <= MAX_EXAMPLE_LINES
        assert f"class_path: {module_name}.{entry_point.split('.')[0]}" in examples[f"{module_name}.yaml"]


def test_the_examples_run_from_the_command_line_and_replay(tmp_path, call_counts):
    model = write_tiny_albert(tmp_path / "tiny-albert")
    data = write_tiny_data(tmp_path / "reviews.csv", text_count=80)
    command, *options = build_arguments("fit", model, data, ["robustness", "subspace"])
    options += ["--trainer.max_epochs=1", "--trainer.limit_val_batches=0", "--probes.robustness.other_eps=[]"]
    options += ["--attack.recipe.constraints={similarity: null, word_similarity: null, antonyms: true, encoder: null}"]
    options += ["--data.max_length=32", "--probes.subspace.attack=advlens.AttackEnsemble"]
    configs = [f"--config={ROOT / 'configs' / 'standard.yaml'}"]
    for name in ("my_probe", "momentum", "logit_pairing", "albert", "adverbs", "hill_climbing"):
        configs.append(f"--config={name}.yaml")

    assert advlens_cli.run([command, *configs, *options, "--run_dir=first"]) == 0
    first_counts = call_counts.copy()
    assert set(first_counts) == set(ENTRY_POINTS)
    run = advlens.Run("first")
    assert run.scalars["largest_shift"] == pytest.approx(run.table("shifts")["shift"].max())
    assert run.config["model"]["init_args"]["attack"]["init_args"]["decay"] == 0.9
    assert run.config["probes"]["robustness"]["attack"]["init_args"]["decay"] == 0.75
    assert run.table("attacks").queries.max() > 1

    call_counts.clear()
    assert advlens_cli.run(["fit", "--config=first/config.yaml", "--run_dir=replay"]) == 0
    assert call_counts == first_counts
    assert read_results(tmp_path / "replay") == read_results(tmp_path / "first")

    module = PGDClassifier.load_from_checkpoint(next(tmp_path.glob("first/checkpoints/*.ckpt")))
    assert type(module.attack).__name__ == "MomentumPGD"
    assert module.adversarial_loss.weight == 0.2
    assert type(module.classifier.encoder.architecture).__name__ == "AlbertArchitecture"


def test_the_example_optimiser_is_pgd_without_momentum_while_the_batch_shrinks(tmp_path, call_counts):
    model = advlens.Classifier.load(write_tiny_model(tmp_path / "bert"), classes=2, device="cpu")
    rows = write_tiny_data(tmp_path / "reviews.csv", text_count=24).read_text().splitlines()[1:]
    tokens = model.tokenize([row.partition(",")[0] for row in rows])
    labels = model.logits(tokens).argmax(1)
    example_attack = sys.modules["momentum"].MomentumPGD(eps=1, step_size=0.1, decay=0)

    result = example_attack.perturb(model, tokens, labels, stop_on_success=True)

    expected = advlens.PGD(eps=1, step_size=0.1).perturb(model, tokens, labels, stop_on_success=True)
    assert len(expected.steps.unique()) > 1
    torch.testing.assert_close(result.delta, expected.delta)


def list_commands(page):
    """Return the arguments of each `python main.py` line of a page, unless a shell variable supplies options."""
    commands = []
    for command_line in COMMAND_LINE.findall(read_page(page).replace("\\\n", " ")):
        arguments = shlex.split(command_line, comments=True)
        if not any(argument.startswith("$") for argument in arguments):
            commands.append(arguments)
    return commands


def is_parsed(arguments):
    """Return whether the command accepts its options. `--print_config` exits with status 0 before anything runs."""
    try:
        advlens_cli.run([*arguments, "--print_config"])
    except SystemExit as system_exit:
        return system_exit.code == 0
    return False


@pytest.mark.slow
def test_the_options_of_every_command_parse(call_counts):
    assert not is_parsed(["fit", "--data.unknown_option", "1"])
    assert not is_parsed(["compare", "--unknown_option", "1"])
    commands = []
    for page in PAGES:
        commands += list_commands(page)
    assert {"fit", "test", "attack", "compare", "study", "flip"} <= {arguments[0] for arguments in commands}
    assert [arguments for arguments in commands if not is_parsed(arguments)] == []


def read_api_page():
    """Return the rows, as (name, parameters), of each package's and each class's table, by import path."""
    packages = {}
    classes = {}
    for heading_level, import_path, body in API_SECTION.findall(read_page(DOCS / "api.md")):
        tables = packages if heading_level == "##" else classes
        tables[import_path] = API_ROW.findall(body)
    return packages, classes


def list_exporting_packages():
    packages = []
    for path in ROOT.glob("[a-z]*/**/__init__.py"):
        if "__all__" in read_page(path):
            packages.append(".".join(path.parent.relative_to(ROOT).parts))
    return sorted(packages)


def list_parameters(definition):
    """Return the names of the parameters that a caller of a function or class can pass."""
    if inspect.isclass(definition) and issubclass(definition, Exception):
        return []
    names = []
    for parameter in inspect.signature(definition).parameters.values():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if not is_variadic and parameter.name != "self" and not parameter.name.startswith("_"):
            names.append(parameter.name)
    return names


def test_the_api_page_lists_exactly_the_exports():
    packages, _ = read_api_page()
    assert sorted(packages) == list_exporting_packages()
    for package, rows in packages.items():
        assert sorted(name for name, _ in rows) == sorted(import_module(package).__all__), package


def test_the_api_page_gives_the_leading_parameters_in_order():
    packages, classes = read_api_page()
    for import_path, rows in (packages | classes).items():
        for name, parameter_list in rows:
            definition = getattr(pkgutil.resolve_name(import_path), name)
            if parameter_list:
                parameters = parameter_list.split(", ")
                assert list_parameters(definition)[: len(parameters)] == parameters, f"{import_path}.{name}"


@pytest.mark.parametrize("package", list_exporting_packages())
def test_exports_document_every_parameter(package):
    module = import_module(package)
    undocumented = []
    for name in module.__all__:
        definition = getattr(module, name)
        if not (inspect.isfunction(definition) or inspect.isclass(definition)):
            continue
        docstring = definition.__doc__ or ""
        # A class without a docstring gets its signature as one from `dataclass` and `NamedTuple`.
        if not docstring or docstring.startswith(f"{name}("):
            undocumented.append(name)
        for base_class in getattr(definition, "__mro__", ())[1:]:
            docstring += base_class.__doc__ or ""
        for parameter in list_parameters(definition):
            if not re.search(rf"^ +{parameter}: |`{parameter}`", docstring, re.MULTILINE):
                undocumented.append(f"{name}({parameter})")
    assert not undocumented, ", ".join(undocumented)


def list_anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    anchors = []
    for heading in re.findall(r"^#+ (.+)$", CODE_BLOCK.sub("", read_page(page)), re.MULTILINE):
        anchors.append(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-"))
    return anchors


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    broken_links = []
    for target in LINK_TARGET.findall(CODE_BLOCK.sub("", read_page(page))):
        if re.match(r"\w+:", target):
            continue
        relative_path, _, anchor = target.partition("#")
        path = page.parent / relative_path if relative_path else page
        if not path.exists() or (anchor and anchor not in list_anchors(path)):
            broken_links.append(target)
    assert not broken_links


def test_the_configs_that_the_manual_names_exist():
    missing_paths = []
    for page in PAGES:
        for path in re.findall(r"\bconfigs/[\w/]+\.yaml", read_page(page)):
            if not (ROOT / path).exists() and not re.search("[A-Z]", path):
                missing_paths.append(f"{page.name}: {path}")
    assert not missing_paths


def test_the_readme_links_to_every_page():
    linked_pages = set(LINK_TARGET.findall(read_page(ROOT / "README.md")))
    assert {f"docs/{page.name}" for page in DOCS.glob("*.md")} <= linked_pages
