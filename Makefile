# Every target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench verdicts deviations lines hunts pretrained audits docs

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev,oracle]'
	touch $@

.venv/installed-pretrained: .venv/installed
	$(BIN)/pip install --quiet --editable '.[pretrained]'
	touch $@

demo: .venv/installed
	$(BIN)/goldenctl gen 'MatmulOnBoardTest.*' -o build/demo/golden
	$(BIN)/python examples/demo.py build/demo/golden build/demo/out
	$(BIN)/goldenctl check build/demo/out build/demo/golden --html build/demo/report.html; test $$? -eq 1
	@echo "That failure is the planted bug. The same report is in build/demo/report.html."

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-dev
	$(BIN)/python -m compileall -q goldenctl
	$(BIN)/python -m benchmarks.speed

verdicts: .venv/installed-dev
	$(BIN)/python -m benchmarks.verdicts $(if $(RECORDINGS),--recordings "$(RECORDINGS)")

deviations: .venv/installed-dev
	$(BIN)/python -m benchmarks.deviations

lines: .venv/installed-dev
	$(BIN)/python -m benchmarks.lines $(if $(RECORDINGS),--recordings "$(RECORDINGS)") $(ARGS)

hunts: .venv/installed-dev
	$(BIN)/python -m benchmarks.drawn_reports
	$(BIN)/python -m benchmarks.hunts

pretrained: .venv/installed-pretrained
	$(BIN)/python -m benchmarks.pretrained $(ARGS)

audits: .venv/installed-pretrained
	$(BIN)/python -m benchmarks.audits $(ARGS)

docs: .venv/installed
	$(BIN)/python docs/operator_table.py
