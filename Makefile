# Each target sets up what it needs in a virtual environment of its own.
PYTHON ?= python3
DEV := .venv
DEMO := .venv-demo
BENCHMARKS ?= speech vision_language large_json tars images image_listing video_features spark mix

.PHONY: demo test lint bench

demo: $(DEMO)/.installed
	$(DEMO)/bin/python examples/demo.py demo-output

test: lint
	$(DEV)/bin/pytest --numprocesses 2 --dist loadfile

lint: $(DEV)/.installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy

bench: $(DEV)/.installed
	$(DEV)/bin/pip install --quiet --editable ".[dev,bench]"
	@status=0; for name in $(BENCHMARKS); do echo "== $$name"; $(DEV)/bin/python benchmarks/$$name.py || status=1; done; exit $$status

$(DEV)/.installed: EXTRAS := [dev]
$(DEV)/.installed $(DEMO)/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Shardsmith needs Python 3.11 or later: run make with PYTHON=python3.11")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable ".$(EXTRAS)"
	touch $@
