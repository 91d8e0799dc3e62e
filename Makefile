# Each target sets up what it needs in a virtual environment of its own.
PYTHON ?= python3
DEV := .venv
DEMO := .venv-demo
CORE := .venv-core-$(notdir $(PYTHON))
LOWEST := .venv-lowest
BENCHMARKS ?= speech segments long_form vision_language chat text large_json tars images url_lists image_listing listing parent video_features video_clips engines mix reading batching limits report curation
# For every benchmark, such as BENCH_FLAGS="--rounds 1 --work /scratch/inputs".
BENCH_FLAGS ?=

.PHONY: demo test test-core test-lowest test-llama-factory test-hdfs lint soak bench

demo: $(DEMO)/.installed
	$(DEMO)/bin/shardsmith demo

# One process more than two cores, since tests often wait for a disk, a server or a time-out.
test: lint .venv-wheel/.installed .venv-petastorm/.tried
	$(DEV)/bin/pytest --numprocesses 3 --dist worksteal

# The tests that need no heavy peer, on another Python and on the lower bounds. TESTS=tests/hub picks some.
test-core: $(CORE)/.installed
	$(CORE)/bin/pytest $(TESTS)

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest $(TESTS)

# Apart from `test`, because LLaMA-Factory takes long to start.
test-llama-factory: .venv-llama-factory/.installed
	$(DEV)/bin/pytest tests/processors/llama_factory_check.py

# Apart from `test`, because HDFS takes long to start. It needs a JDK and a C compiler.
test-hdfs: $(DEV)/.installed .venv-hdfs/.installed
	$(DEV)/bin/pytest tests/storage/hdfs_check.py

lint: $(DEV)/.installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/lint-imports --no-cache
	printf '%s\n' linux win32 darwin | xargs -P 3 -I {} $(DEV)/bin/mypy --platform {} --cache-dir .mypy_cache/{}

soak: $(DEV)/.installed
	SHARDSMITH_KILLS=50 $(DEV)/bin/pytest --numprocesses 2 tests/building/test_kills.py tests/building/test_object_storage.py

bench: $(DEV)/.installed .venv-img2dataset/.installed
	$(DEV)/bin/pip install --quiet --editable ".[dev,bench]"
	@status=0; for name in $(BENCHMARKS); do echo "== $$name"; $(DEV)/bin/python benchmarks/$$name.py $(BENCH_FLAGS) || status=1; done; exit $$status

$(DEV)/.installed: EXTRAS := [dev]
$(DEV)/.installed $(DEMO)/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Shardsmith needs Python 3.11 or later: run make with PYTHON=python3.11")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable ".$(EXTRAS)"
	touch $@

$(CORE)/.installed: pyproject.toml tests/core-requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable . --requirement tests/core-requirements.txt
	touch $@

# Each lower bound is pinned, so one that a resolver would raise is an error. Old wheels need PYTHON to be 3.11.
$(LOWEST)/.installed: pyproject.toml tests/core-requirements.txt
	$(PYTHON) -m venv $(@D)
	$(PYTHON) -c 'import tomllib; print(*(line.replace(">=", "==", 1) for line in tomllib.load(open("$<", "rb"))["project"]["dependencies"]), sep="\n")' >$(@D)/wanted.txt
	$(@D)/bin/pip install --quiet --only-binary :all: --editable . --requirement $(@D)/wanted.txt --requirement tests/core-requirements.txt
	touch $@

# For tests/test_wheel.py: the declared dependencies alone.
.venv-wheel/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(PYTHON) -c 'import tomllib; print(*tomllib.load(open("$<", "rb"))["project"]["dependencies"], sep="\n")' >$(@D)/wanted.txt
	$(@D)/bin/pip install --quiet --requirement $(@D)/wanted.txt
	touch $@

# Petastorm needs pyarrow 14, which has no build from Python 3.13 on. Its tests are then skipped.
.venv-petastorm/.tried: tests/formats/petastorm-requirements.txt
	$(PYTHON) -m venv --clear $(@D)
	if $(PYTHON) -c 'import sys; sys.exit(sys.version_info >= (3, 13))'; then $(@D)/bin/pip install --quiet --requirement $< && touch $(@D)/.installed; fi
	touch $@

# LLaMA-Factory needs older transformers and datasets. For torch and the rest, a .pth file leads to $(DEV).
SITE := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
.venv-llama-factory/.installed: tests/processors/llama-factory-requirements.txt $(DEV)/.installed
	$(DEV)/bin/python -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-deps --requirement $<
	$(DEV)/bin/python $(SITE) >"$$($(@D)/bin/python $(SITE))/dev.pth"
	touch $@

# An old pyspark has the server's jars, and pydoop has Hadoop's source of libhdfs.
JDK = $(realpath $(dir $(realpath $(shell command -v javac)))..)
.venv-hdfs/.installed:
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet "setuptools<70" wheel
	JAVA_HOME=$(JDK) $(@D)/bin/pip download --quiet --no-deps --no-build-isolation --dest $(@D) pyspark==2.4.8 pydoop==2.0.0
	cd $(@D) && tar xzf pyspark-*.tar.gz --strip-components 2 pyspark-2.4.8/deps/jars && tar xzf pydoop-*.tar.gz
	cd $(@D)/pydoop-2.0.0/src/libhdfs && $(CC) -w -shared -fPIC -o ../../../libhdfs.so *.c common/*.c os/posix/*.c \
		-I. -Iinclude -Ios/posix -I$(JDK)/include -I$(JDK)/include/linux -L$(JDK)/lib/server -ljvm
	touch $@

# A peer of benchmarks/url_lists.py, which needs older libraries.
.venv-img2dataset/.installed:
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet img2dataset==1.47.0
	touch $@
