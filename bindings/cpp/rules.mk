# The C++ interface's rules. The top-level Makefile includes this file.

CPP_HEADERS := $(wildcard bindings/cpp/graphfeed/*.hpp)
GENERATED_CPP_HEADERS := $(wildcard bindings/cpp/graphfeed/generated/*.hpp)
HEADERS += $(CPP_HEADERS) $(GENERATED_CPP_HEADERS) $(wildcard bindings/cpp/tests/*.hpp)

.PHONY: install-cpp docs-cpp lint-cpp test-examples bench-cpp

install: install-cpp
install-cpp:
	install -d "$(INSTALLED)/include/graphfeed/generated"
	install -m 644 $(CPP_HEADERS) "$(INSTALLED)/include/graphfeed"
	install -m 644 $(GENERATED_CPP_HEADERS) "$(INSTALLED)/include/graphfeed/generated"

docs: docs-cpp
docs-cpp: $(LIBRARY) $(VENV)
	$(PYTHON) tools/generate_cpp_api.py

lint: lint-cpp
lint-cpp: $(LIBRARY) $(VENV)
	$(CLANG_FORMAT) --dry-run --Werror $(CPP_HEADERS)
	$(PYTHON) tools/generate_cpp_api.py --check

test-examples: $(TORCH_PYTHON) ## build the C++ examples against an installed library, and run them
	tests/examples.sh $(abspath $(TORCH_PYTHON))

bench-cpp: build/bench_typed_calls $(VENV) ## time the typed C++ interface's calls and compilation
	build/bench_typed_calls
	$(PYTHON) bench/compile_time.py

build/bench_typed_calls: bench/typed_calls.cpp $(HEADERS) | build/$(SONAME)
	$(COMPILE_CXX) $< $(LINK) -o $@
