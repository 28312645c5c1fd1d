# Every target sets up what it needs. Only Python 3.11 or newer has to be there.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint format lock

run: .venv/.ready  ## Start the server on 127.0.0.1:8080. Pass flags as ARGS="--port 9000".
	$(BIN)/tpu-embed serve $(ARGS)

# The import compiles the kernels once, where each worker would. Tests often wait, so three
# workers fill two cores.
test: .venv/.ready  ## The tests that need no outside program.
	$(BIN)/python -c "import app.server"
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

lint: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/.ready
	$(BIN)/ruff check --fix --select I .
	$(BIN)/ruff format .

lock:  ## After a change to the dependencies in pyproject.toml. Needs uv.
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --extra postgres --group dev --output-file requirements.txt

.venv/.ready: requirements.txt pyproject.toml client/pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements.txt -e . -e client
	touch $@

# The same, with the peers that tests and benchmarks compare against.
.venv-peers/.ready: requirements.txt pyproject.toml client/pyproject.toml
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --disable-pip-version-check -r requirements.txt -e . -e client \
		torch==2.13.0 faiss-cpu 'redis[hiredis]' matplotlib
	touch $@

.PHONY: openapi
openapi: .venv/.ready  ## After a change to a route or a schema. A test fails until this has run.
	$(BIN)/python -m app.api.application > docs/openapi.json

.PHONY: crash-test
crash-test: .venv/.ready  ## Kill -9 a busy server 200 times. CRASH_SEED=1 picks other moments.
	CRASH_ROUNDS=200 $(BIN)/pytest -q -s tests/durability/test_crash.py

.PHONY: bench plot soak

# Needs Linux, two idle cores, 20 GB of RAM, and Debian's redis-server and wrk.
bench: .venv-peers/.ready .venv-fbgemm/.ready  ## Some of them: ARGS="lookups ranking".
	.venv-peers/bin/python -m benchmarks $(ARGS)

plot: .venv-peers/.ready  ## After a change to the figures in docs/performance.md.
	.venv-peers/bin/python -m benchmarks.plot

soak: .venv/.ready  ## Thirty minutes of everything at once, or ARGS=5.
	$(BIN)/python -m benchmarks.soak $(ARGS)

.venv-fbgemm/.ready:
	$(PYTHON) -m venv .venv-fbgemm
	.venv-fbgemm/bin/pip install --quiet --disable-pip-version-check \
		torch==2.13.0 fbgemm-gpu-cpu==1.8.0 numpy
	touch $@

.PHONY: fault-test
fault-test:  ## 100 faults against three replicas. Installs PostgreSQL, HAProxy and SeaweedFS.
	.ci/suites/replicas tests/suites/replicas/test_faults.py --faults 100 --timeout 1800 $(ARGS)

# Not in CI, which cannot install libtpu.
.PHONY: tpu-compile
tpu-compile:  ## Compile the device programs for five TPU generations. Needs libtpu, but no TPU.
	bash tests/suites/tpu_compile/run.sh $(ARGS)
