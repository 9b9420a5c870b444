PYTHON ?= python3
JOBS ?= 1
BIN := .venv/bin
READY := .venv/.installed
EXPERIMENTS := $(basename $(notdir $(wildcard experiments/*.yaml)))
SPEED := commands default_speed targets rivals reading formats tree_speed predicting treemhn versions
ACCURACY := default wide_priors trees tree_order_coverage wide_trees wide contrast observed clusters covariates reports

.PHONY: install bench test test-slow lint microbench targets coverage reports redraw
.NOTPARALLEL:

install: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[test,lint]'
	touch $@

bench: $(READY)
	$(BIN)/hyperbench run experiments/quick.yaml --out results/quick

test: $(READY)
	$(BIN)/python -m compileall -q hyperbench methods datasets
	$(BIN)/pytest --quiet --numprocesses 2 -m 'not slow'

test-slow: $(READY)
	$(BIN)/pytest --quiet --numprocesses 2 -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

microbench: $(READY)
	$(BIN)/pytest --quiet tests/benchmarks/test_kernels.py --dist=no --benchmark-columns=median,iqr,rounds

targets: $(READY)
	$(BIN)/pytest --quiet -rs $(SPEED:%=tests/benchmarks/test_%.py)

coverage: $(READY)
	$(BIN)/pytest --quiet -rs $(ACCURACY:%=tests/benchmarks/test_%.py)

reports: $(addprefix report-,$(EXPERIMENTS))

report-%: $(READY)
	$(BIN)/hyperbench run $* --out reports/$* --jobs $(JOBS) --publish

redraw: $(READY)
	for scores in reports/*/published.npz; do $(BIN)/hyperbench report $$(dirname $$scores) --publish || exit; done
