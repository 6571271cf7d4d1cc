# `make help` lists the targets. Set LIBRARY to use a built libgraphfeed.so, with no Rust.
# Set PYTHON to use an interpreter that has the packages already, in place of .venv.

BUILT := target/release/libgraphfeed.so
LIBRARY ?= $(BUILT)
PYTHON ?= .venv/bin/python
PEERS ?= .peers
TORCH_PYTHON := $(PEERS)/pyg/bin/python
PYTHON_TESTS := bindings/python/tests
TORCH_TESTS := $(addprefix $(PYTHON_TESTS)/,distributed integration interop pyg \
	$(addprefix loader/test_,alias_search.py label_leaks.py lock_overrides.py shared_tables.py table_writes.py torch_writes.py)) \
	$(wildcard $(addprefix $(PYTHON_TESTS)/,nn embedding aggregation/test_layer_operations.py io/test_dataset_frameworks.py))
VENV := $(if $(filter .venv/%,$(PYTHON)),.venv/.ready)

export GRAPHFEED_LIBRARY := $(abspath $(LIBRARY))
export PYTHONPATH := $(abspath bindings/python)$(if $(PYTHONPATH),:$(PYTHONPATH))

PREFIX ?= /usr/local
INSTALLED = $(DESTDIR)$(PREFIX)
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
ABI := $(shell sed -n 's/^.define GF_ABI_VERSION //p' include/graphfeed.h)
SONAME := libgraphfeed.so.$(ABI)
FILL_IN := sed 's/@VERSION@/$(VERSION)/; s/@ABI@/$(ABI)/'

WARNINGS := -Wall -Wextra -Wpedantic -Werror
LINK := $(GRAPHFEED_LIBRARY) -Wl,-rpath,$(abspath build) -pthread -ldl
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
COMPILE_C := $(CC) -std=c11 -O2 -g $(WARNINGS) -Iinclude
COMPILE_CXX := $(CXX) -std=c++17 -O2 -g $(WARNINGS) -Iinclude -Ibindings/cpp

C_TESTS := $(patsubst ctests/%.c,%,$(wildcard ctests/test_*.c))
CXX_TESTS := $(patsubst bindings/cpp/tests/%.cpp,%,$(wildcard bindings/cpp/tests/test_*.cpp))
NATIVE_TESTS := $(addprefix build/,$(C_TESTS) $(CXX_TESTS))
SANITIZED_TESTS := $(addprefix build/asan/,$(C_TESTS) $(CXX_TESTS))
HOST_PROGRAMS := build/main_job_c build/main_job_cpp build/loader_example
HEADERS := include/graphfeed.h bindings/cpp/graphfeed.hpp $(wildcard ctests/*.h)
EMULATED := LD_LIBRARY_PATH=$(abspath build/emulator) GRAPHFEED_TEST_GPU=emulated

.PHONY: library help install wheel test test-quick test-rust test-hosts test-emulated test-torch test-dgl test-install fuzz test-gpu memcheck demo bench bench-breadth lint docs header ptx FORCE

library: $(LIBRARY) ## build the library

-include bindings/cpp/rules.mk

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

$(BUILT): FORCE
	cargo build --release --locked
	ln -sf libgraphfeed.so $(@D)/$(SONAME)

install: $(BUILT) ## install the libraries and headers under PREFIX, for pkg-config and CMake
	install -d "$(INSTALLED)/include" "$(INSTALLED)/lib/pkgconfig" "$(INSTALLED)/lib/cmake/graphfeed"
	install -m 644 include/graphfeed.h bindings/cpp/graphfeed.hpp "$(INSTALLED)/include"
	install -m 644 $(BUILT:.so=.a) "$(INSTALLED)/lib"
	install -s $(BUILT) "$(INSTALLED)/lib/$(SONAME).$(VERSION)"
	ln -sf $(SONAME).$(VERSION) "$(INSTALLED)/lib/$(SONAME)"
	ln -sf $(SONAME) "$(INSTALLED)/lib/libgraphfeed.so"
	$(FILL_IN) packaging/graphfeed.pc.in > "$(INSTALLED)/lib/pkgconfig/graphfeed.pc"
	set -e; for name in config config-version; do \
	  $(FILL_IN) packaging/graphfeed-$$name.cmake.in > "$(INSTALLED)/lib/cmake/graphfeed/graphfeed-$$name.cmake"; done

ARCHITECTURES ?= x86_64 aarch64

wheel: ## build manylinux_2_28 wheels in dist, for ARCHITECTURES; it installs its toolchain with micromamba
	set -e; for architecture in $(ARCHITECTURES); do PEERS=$(PEERS) packaging/build_wheel.sh $$architecture; done

.venv/.ready: pyproject.toml
	python3 -m venv .venv
	.venv/bin/python -m pip install --quiet --upgrade 'pip>=25.1'
	.venv/bin/python -m pip install --quiet --group dev
	touch $@

test: test-rust test-hosts test-emulated ## run every test, on each device present

test-quick: $(LIBRARY) $(VENV) ## run the Python tests without the heavy ones, with few random examples
	GRAPHFEED_TEST_EXAMPLES=5 $(PYTHON) -m pytest -q -m 'not heavy' $(PYTEST_FLAGS)

test-rust:
	cargo test --locked

test-hosts: $(NATIVE_TESTS) $(SANITIZED_TESTS) $(HOST_PROGRAMS) $(VENV)
	set -e; for test in $(NATIVE_TESTS); do $$test; done
	set -e; for test in $(SANITIZED_TESTS); do ASAN_OPTIONS=protect_shadow_gap=0 $$test; done
	$(PYTHON) -m pytest -q $(PYTEST_FLAGS)

test-emulated: build/emulator/libcuda.so ## run the GPU tests on a mock driver
	$(EMULATED) $(MAKE) --no-print-directory test-hosts

$(TORCH_PYTHON):
	PEERS=$(PEERS) bench/install_peers.sh pyg

test-torch: $(HOST_PROGRAMS) $(TORCH_PYTHON) ## run the tests that need torch and PyG; it installs them with micromamba
	$(TORCH_PYTHON) -m pytest -q $(TORCH_TESTS) $(PYTEST_FLAGS)

$(PEERS)/dgl/bin/python:
	PEERS=$(PEERS) bench/install_peers.sh dgl

test-dgl: $(LIBRARY) $(PEERS)/dgl/bin/python ## run the tests of graphfeed.dgl; it installs DGL with micromamba
	DGLBACKEND=pytorch $(PEERS)/dgl/bin/python -m pytest -q $(PYTHON_TESTS)/interop/test_dgl_blocks.py $(PYTEST_FLAGS)

test-install: ## install in each way that users do, and run the main job
	PEERS=$(PEERS) tests/install.sh

CALLS ?= 1000000
TRIPLE = $(shell rustc --print host-tuple)

# Rust's sanitizer is unstable, hence the bootstrap. Without a cache each array has its own allocation.
fuzz: $(VENV) ## make CALLS random calls under AddressSanitizer
	RUSTC_BOOTSTRAP=1 RUSTFLAGS='-Zsanitizer=address -Zexternal-clangrt' CARGO_PROFILE_RELEASE_LTO=off \
	  CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16 cargo build --release --locked --target $(TRIPLE)
	GRAPHFEED_LIBRARY=target/$(TRIPLE)/release/libgraphfeed.so GRAPHFEED_MEMORY_HOST_CACHE=0 \
	  LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	  PYTHONPATH=$(PYTHONPATH):$(PYTHON_TESTS) $(PYTHON) -W ignore -m fuzzing.fuzz_calls $(CALLS)

test-gpu: ## run the C, C++ and Python tests, and fail without a GPU
	GRAPHFEED_TEST_GPU=required $(MAKE) --no-print-directory test-hosts

# CONTRIBUTING.md gives the reason for each setting.
TOOL ?= memcheck
MEMCHECK := GRAPHFEED_TEST_GPU=sanitized GRAPHFEED_TEST_EXAMPLES=8 \
	$(if $(filter-out racecheck,$(TOOL)),GRAPHFEED_MEMORY_GPU_CACHE=0) \
	compute-sanitizer --tool $(TOOL) --error-exitcode 1 --report-api-errors no --require-cuda-init no \
	--show-backtrace device $(if $(filter initcheck,$(TOOL)),--force-blocking-launches)
MEMCHECKED := (cuda or pinned or pageable or gpu)$(if $(filter racecheck,$(TOOL)), and not eight_threads)

memcheck: $(NATIVE_TESTS) $(HOST_PROGRAMS) $(VENV) ## run the GPU tests under compute-sanitizer; TOOL=racecheck or initcheck
	set -e; for test in $(NATIVE_TESTS); do $(MEMCHECK) $$test; done
	$(MEMCHECK) --target-processes application-only $(PYTHON) -m pytest -q -k '$(MEMCHECKED)' -m 'not heavy' -o faulthandler_timeout=120 $(PYTEST_FLAGS)

demo: $(LIBRARY) $(VENV) ## make link-prediction batches; GRAPH=edges.csv uses your edge list or dataset
	$(PYTHON) examples/link_batches.py $(if $(GRAPH),"$$GRAPH") $(DEMO_FLAGS)

BENCH_FLAGS ?= --docs docs

bench: $(LIBRARY) build/bench_native.so $(VENV) ## benchmark graphfeed and its peers, and update docs/performance.md; DATA=directory adds real graphs
	$(PYTHON) -m bench $(if $(DATA),--data "$$DATA") $(BENCH_FLAGS)

bench-breadth: build/bench_native.so build/bench_typed.so $(VENV) ## time every operation from C, C++ and Python; DEVICE=cuda
	$(PYTHON) -m bench.breadth $(DEVICE)

CLANG_FORMAT = $(PYTHON) -c 'from clang_format import clang_format; clang_format()'

lint: $(LIBRARY) $(VENV) ## check formats, lints, types and generated files
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	$(PYTHON) tools/check_imports.py
	$(CLANG_FORMAT) --dry-run --Werror $(wildcard kernels/*/*.cu kernels/*/*.cuh tools/*.cu tests/emulator/* \
	  ctests/* bindings/cpp/*.hpp bindings/cpp/tests/* bench/*.c bench/*.cpp examples/*.cpp)
	$(PYTHON) tools/compile_kernels.py --check
	$(PYTHON) tools/list_functions.py | diff docs/functions.md -
	$(PYTHON) tools/generate_python_reference.py | diff docs/python-api.md -

docs: $(LIBRARY) $(VENV) ## regenerate docs/functions.md and docs/python-api.md
	$(PYTHON) tools/list_functions.py > docs/functions.md
	$(PYTHON) tools/generate_python_reference.py > docs/python-api.md

header: ## regenerate include/graphfeed.h and kernels/params.h
	UPDATE_HEADER=1 cargo test --locked --test header --test kernel_params

ptx: $(VENV) ## regenerate kernels/ptx
	$(PYTHON) tools/compile_kernels.py

build/asan build/emulator:
	mkdir -p $@

# Where the test programs find the library, by the name that they were linked with.
build/$(SONAME): $(LIBRARY) FORCE | build/asan
	@ln -sf $(GRAPHFEED_LIBRARY) $@

build/%: ctests/%.c $(HEADERS) | build/$(SONAME)
	$(COMPILE_C) $< $(LINK) -o $@

build/asan/%: ctests/%.c $(HEADERS) | build/$(SONAME)
	$(COMPILE_C) $(SANITIZE) $< $(LINK) -o $@

build/%: bindings/cpp/tests/%.cpp $(HEADERS) | build/$(SONAME)
	$(COMPILE_CXX) -Ictests $< $(LINK) -o $@

build/asan/%: bindings/cpp/tests/%.cpp $(HEADERS) | build/$(SONAME)
	$(COMPILE_CXX) -O0 -Ictests $(SANITIZE) $< $(LINK) -o $@

build/loader_example: examples/loader.cpp $(HEADERS) | build/$(SONAME)
	$(COMPILE_CXX) $< $(LINK) -o $@

build/bench_native.so: bench/native.c $(HEADERS) | build/$(SONAME)
	$(COMPILE_C) -shared -fPIC $< $(LINK) -o $@

build/bench_typed.so: bench/typed_timer.cpp $(HEADERS) | build/$(SONAME)
	$(COMPILE_CXX) -shared -fPIC $< $(LINK) -o $@

# kernel_list.inc includes each CUDA source, and defines KERNELS from the entry points of the PTX.
build/emulator/libcuda.so: $(wildcard tests/emulator/* kernels/*.h kernels/*/*) | build/emulator
	{ printf '#include "%s"\n' $(patsubst kernels/%,%,$(wildcard kernels/*/*.cu)); printf '#define KERNELS'; \
	  sed -n 's/^\.visible \.entry \(.*\)(/ {"\1", make_launcher(\1)},/p' kernels/ptx/*.ptx | tr -d '\n'; echo; } > $(@D)/kernel_list.inc
	$(CXX) -std=c++17 -O1 -g -fno-strict-aliasing -fcf-protection=none -shared -fPIC -Ikernels -I$(@D) tests/emulator/driver.cpp -o $@
	ln -sf libcuda.so $@.1
