PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

# constraints.txt was resolved on Python 3.11. Other versions take the newest releases that suit them.
PINS = $$("$(BIN)/python" -c 'import sys; print("-c constraints.txt" * (sys.version_info[:2] == (3, 11)))')
PIP_INSTALL = -m pip install --quiet --disable-pip-version-check --prefer-binary
INSTALL = "$(BIN)/python" $(PIP_INSTALL) $(PINS) --editable
LOWEST = $(abspath $(VENV))/lowest

.PHONY: help demo test lowest kafka chaos bench clean
.NOTPARALLEL:

help:
	@echo "make demo    stream sea-f1 through the embedded broker; needs only Python 3.11 or newer"
	@echo "make test    lint, check types and imports, and run the tests"
	@echo "make lowest  run the tests on the oldest dependencies allowed; needs Python 3.11"
	@echo "make kafka   run Apache Kafka on 127.0.0.1:9092; needs Java 17 and Maven"
	@echo "make chaos   check exactly-once while workers and brokers are killed"
	@echo "make bench   measure speed and memory beside the peers"
	@echo "make clean   remove the virtual environment and the caches"
	@echo 'ARGS="..." passes options to what a target runs.'

# At full speed the stream would be over before there was anything to watch.
demo: $(VENV)/.installed
	"$(BIN)/driftknn" demo sea-f1 --rate 8000 $(ARGS)

# Many tests mostly wait for Kafka, so it takes six processes to keep two cores busy.
test: $(VENV)/.installed-test
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	"$(BIN)/python" -c "from driftknn.core.warmup import warm_up; warm_up()"
	"$(BIN)/pytest" -n 6 --dist loadfile --no-loadscope-reorder $(ARGS)

lowest: $(VENV)/.installed-test
	"$(BIN)/python" -m venv "$(LOWEST)"
	"$(BIN)/python" -m tests.support.lower_bounds > "$(LOWEST)/constraints.txt"
	"$(LOWEST)/bin/python" $(PIP_INSTALL) -c "$(LOWEST)/constraints.txt" --editable ".[test]"
	"$(LOWEST)/bin/python" -c "from driftknn.core.warmup import warm_up; warm_up()"
	"$(LOWEST)/bin/pytest" -n 2 --dist loadfile $(ARGS)

kafka: $(VENV)/.installed
	"$(BIN)/python" -m tests.support.kafka $(ARGS)

chaos: $(VENV)/.installed-test
	"$(BIN)/python" -m tests.chaos $(ARGS)

bench: $(VENV)/.installed-bench
	"$(BIN)/python" -m benchmarks $(ARGS)

clean:
	if [ -f "$(VENV)/pyvenv.cfg" ]; then rm -rf "$(VENV)"; fi
	rm -rf dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
	find worker producers cli tests benchmarks -name __pycache__ -prune -exec rm -rf {} +

# pip is the last thing that venv makes, so an attempt that failed half-way is made again.
$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("driftknn needs Python 3.11 or newer: name one, as in make PYTHON=python3.12")'
	$(PYTHON) -m venv "$(VENV)"

$(VENV)/.installed: pyproject.toml constraints.txt | $(VENV)/bin/pip
	$(INSTALL) .
	@touch "$@"

$(VENV)/.installed-%: pyproject.toml constraints.txt | $(VENV)/bin/pip
	$(INSTALL) ".[$*]"
	@touch "$@" "$(VENV)/.installed"
