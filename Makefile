# Every target does its own set-up. See README.md.
PYTHON ?= python3
VENV := $(CURDIR)/.venv
JOBS ?= $(shell nproc)
export PATH := $(VENV)/bin:$(PATH)
# So that the test of the wheel, which builds in another folder, need not compile everything again.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_DIR := $(CURDIR)/.cache/ccache

GPU_OUT ?= $(or $(OUT),build)/gpu-check-$(shell date +%Y%m%d-%H%M%S)

.PHONY: setup demo test test-tools test-frameworks test-nccl wheel quick-wheel test-install test-install-quick test-aarch64 sanitize lint bench bench-scale gpu-bundle gpu-check clean

setup:
	scripts/install-packages
	scripts/make-venv "$(PYTHON)" "$(VENV)"
	cmake -S . -B build -G Ninja -DODDRANK_BUILD_TESTS=ON -DODDRANK_BUILD_BENCHMARKS=ON
	cmake --build build --target oddrank oddrank_preload oddrank_home --parallel $(JOBS)
	cmake --install build --prefix "$(VENV)" >/dev/null
	scripts/link-package "$(VENV)"
	"$(VENV)/bin/oddrank" prepare --python "$(VENV)/bin/python3"

demo: setup
	examples/demo

test-tools: setup
	scripts/install-packages make gfortran mpich libmpich-dev chromium gdb iproute2 zstd
	scripts/install-nccl "$(VENV)" pinned 2.28.9
	scripts/install-older-torch "$(VENV)" 2.11.0
	"$(VENV)/bin/python3" -m pip install --quiet -r tests/frameworks/requirements.txt
	cmake --build build --target oddrank_tests --parallel $(JOBS)

test: test-tools
	build/tests/oddrank_unit_tests --gtest_brief=1
	"$(VENV)/bin/python3" -m pytest $(PYTEST_FLAGS)

test-frameworks: test-tools
	DS_ACCELERATOR=cpu "$(VENV)/bin/python3" -m pip install --quiet --no-build-isolation -r tests/frameworks/requirements-more.txt
	TEST_LIMIT_S=300 "$(VENV)/bin/python3" -m pytest tests/frameworks -m '' $(PYTEST_FLAGS)

NCCL ?= all
SEEDS ?= 200
test-nccl: test-tools
	scripts/install-nccl "$(VENV)" $(NCCL)
	TEST_NCCL="$(NCCL)" TEST_SEEDS=$(SEEDS) "$(VENV)/bin/python3" -m pytest -m '' \
	  tests/integration/test_nccl.py tests/integration/test_nccl_clients.py $(PYTEST_FLAGS)

wheel:
	scripts/install-packages --only libprotozero-dev
	$(PYTHON) release/make_wheel.py $(WHEEL_FLAGS)

test-install: setup wheel
	WHEEL=$$(ls -t dist/*.whl | head -n 1) "$(VENV)/bin/python3" -m pytest -n0 tests/install -m '' $(PYTEST_FLAGS)

# An unoptimised wheel for the Python and the PyTorch of `make setup`.
quick-wheel:
	"$(VENV)/bin/python3" release/make_wheel.py --quick --out build/quick-wheel

test-install-quick: setup quick-wheel
	WHEEL=$$(ls -t build/quick-wheel/*.whl | head -n 1) "$(VENV)/bin/python3" -m pytest -n0 tests/install

test-aarch64: setup
	scripts/test-aarch64

sanitize:
	scripts/install-packages
	scripts/sanitize

lint: setup
	scripts/install-packages clang-format clang-tidy-22
	scripts/lint

bench: setup
	scripts/install-packages eztrace lammps
	cmake --build build --target oddrank_benchmarks --parallel $(JOBS)
	"$(VENV)/bin/python3" benchmarks/run.py $(ONLY)

bench-scale: setup
	scripts/install-packages time iproute2
	cmake --build build --target oddrank_generate_run --parallel $(JOBS)
	"$(VENV)/bin/python3" benchmarks/scale.py $(ONLY)

gpu-bundle: setup
	scripts/make-gpu-bundle build/oddrank gpu-bundle

# With a bundle from another machine, this installs nothing and needs no network.
gpu-check: $(if $(wildcard gpu-bundle),,setup)
	$(PYTHON) tests/gpu/check.py --out "$(GPU_OUT)" --work build/gpu-check --resume gpu-bundle/summary.json \
	  $(if $(wildcard gpu-bundle),--oddrank gpu-bundle/bin/oddrank) $(ONLY)

clean:
	rm -rf build build-wheel dist
