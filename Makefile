BIN := .venv/bin
TEXTATTACK_BIN := .venv-textattack/bin
# Without uv on the PATH, it is installed into an environment of its own.
UV := $(or $(shell command -v uv),.venv-uv/bin/uv)
PIN := $(UV) pip compile --quiet --universal --upgrade --no-header --no-annotate pyproject.toml
PYTEST_OPTIONS := --numprocesses 2 --dist worksteal

.PHONY: install demo test test-slow test-textattack test-install lint pins

install: .venv/installed

.venv-uv/bin/uv:
	python3 -m venv .venv-uv
	.venv-uv/bin/pip install --quiet --disable-pip-version-check uv

.venv/installed: pyproject.toml constraints.txt | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv --constraints constraints.txt \
		--editable '.[biomed,demo,dev,peft,view]'
	touch $@

demo: install
	@set -e; out=runs/demo-$$(date +%Y%m%d-%H%M%S); \
	$(BIN)/python main.py fit --config configs/demo/standard.yaml --run_dir $$out/standard; \
	$(BIN)/python main.py fit --config configs/demo/robust.yaml --run_dir $$out/robust; \
	$(BIN)/python main.py compare $$out/standard $$out/robust --run_dir $$out/compare

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest $(PYTEST_OPTIONS)

test-slow: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest $(PYTEST_OPTIONS) -m slow

# TextAttack needs transformers 4, and so an environment of its own.
.venv-textattack/installed: pyproject.toml constraints-textattack.txt | $(UV)
	$(UV) venv --quiet --allow-existing .venv-textattack
	$(UV) pip install --quiet --python .venv-textattack --constraints constraints-textattack.txt \
		--editable '.[biomed,textattack]' hypothesis pytest spacy
	touch $@

test-textattack: .venv-textattack/installed
	$(TEXTATTACK_BIN)/python -m pytest tests/test_textattack.py tests/test_models.py tests/test_packed_encoder.py \
		tests/test_decoders.py tests/test_biomed.py::test_a_spacy_pipeline_can_tag

test-install: | $(UV)
	UV=$(abspath $(UV)) .ci/test-install

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Move both environments to the latest release of every library.
pins: | $(UV)
	$(PIN) $(addprefix --extra ,benchmarks biomed demo dev peft view) --output-file constraints.txt
	$(PIN) --extra biomed --extra textattack --output-file constraints-textattack.txt
