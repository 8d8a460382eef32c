# Every target does its own set-up. See README.md.
PYTHON ?= python3
VENV := $(CURDIR)/.venv
JOBS ?= $(shell nproc)
export PATH := $(VENV)/bin:$(PATH)

.PHONY: setup demo test lint bench clean

setup:
	scripts/install-packages
	scripts/make-venv "$(PYTHON)" "$(VENV)"
	cmake -S . -B build -G Ninja -DODDRANK_BUILD_TESTS=ON -DODDRANK_BUILD_BENCHMARKS=ON
	cmake --build build --target oddrank oddrank_preload oddrank_home --parallel $(JOBS)
	cmake --install build --prefix "$(VENV)" >/dev/null
	"$(VENV)/bin/oddrank" prepare --python "$(VENV)/bin/python3"

demo: setup
	examples/demo

test: setup
	scripts/install-packages make gfortran mpich libmpich-dev
	cmake --build build --target oddrank_tests --parallel $(JOBS)
	build/tests/oddrank_unit_tests --gtest_brief=1
	"$(VENV)/bin/python3" -m pytest $(PYTEST_FLAGS)

lint: setup
	scripts/install-packages clang-format clang-tidy
	scripts/lint

bench: setup
	cmake --build build --target oddrank_record_benchmark --parallel $(JOBS)
	"$(VENV)/bin/python3" benchmarks/run.py

clean:
	rm -rf build
