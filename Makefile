PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: run test test-quick lint benchmark install

run: install
	.venv/bin/luigi --module pipeline RunAll

# Two workers share the cores, so torch has one thread unless vfib asks for more, and idle ones must not spin.
test test-quick: export OMP_WAIT_POLICY = PASSIVE
test test-quick: export OMP_NUM_THREADS = 1
test: install
	.venv/bin/python -m compileall -q benchmarks extractors manifests models pipeline vfib_common
	.venv/bin/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-quick: install
	.venv/bin/python -m pytest --numprocesses 2 --dist loadfile -m "not slow"

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

benchmark: install
	.venv/bin/python -m benchmarks

install: .venv/installed
	@command -v ffmpeg >/dev/null || sh scripts/install_ffmpeg.sh .venv

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable ".[lm,dev]"
	touch $@
