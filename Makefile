# Each target makes the environment and the build that it needs.
#   make demo [IMAGE=photo.jpg]   fit a photograph with a Gaussian network
#   make test                     GoogleTest and pytest
#   make test-cpp                 GoogleTest alone
#   make test-full                the same, with the exhaustive and huge tests
#   make bench [SUITES=gaussian]  tables and a plot
#   make wheel [TORCH="2.10 2.14"]  one wheel for those releases, or for the torch in .venv
#   make docs                     the manual and the reference as a site, in out/site
#   make lint                     ruff, mypy, clang-format and clang-tidy
# MYOPS_CUDA=0 prebuilds no CUDA kernel.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
export MYOPS_BUILD_DIR ?= build/cmake$(MYOPS_CUDA)
# The shell reads the file's name from the environment, so any character in it stays text.
override IMAGE := $(value IMAGE)
export IMAGE

# The demo shows one line for each stage. The other targets show all that their commands print.
stage = $(if $(filter demo,$(MAKECMDGOALS)),@scripts/stage "$(1)")

.PHONY: wheel docs demo test test-cpp test-full bench lint build build-tests clean
.NOTPARALLEL:

demo: $(VENV)/demo.installed build
	@$(BIN)/python examples/fit_image.py $${IMAGE:+-- "$$IMAGE"}

bench: $(VENV)/dev.installed build
	$(BIN)/python benchmarks/run.py $(SUITES)

test-cpp: build-tests
	$(BIN)/ctest --test-dir $(MYOPS_BUILD_DIR) --output-on-failure --parallel 2

test: test-cpp
	OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n 2 --dist worksteal $(PYTEST_FLAGS)

test-full:
	$(MAKE) test PYTEST_FLAGS=--full

lint: build-tests
	scripts/lint $(MYOPS_BUILD_DIR)

build: $(VENV)/build.installed
	$(call stage,Compiling myops) $(BIN)/python setup.py --quiet build_ext --inplace
	@[ $(VENV)/myops.installed -nt pyproject.toml ] || { scripts/stage "Installing myops" \
	  $(BIN)/pip install --no-build-isolation --no-deps --editable . && touch $(VENV)/myops.installed; }

wheel: $(VENV)/wheel.installed $(if $(TORCH),,$(VENV)/build.installed)
	scripts/build-wheel $(TORCH)

docs: $(VENV)/docs.installed build
	$(BIN)/sphinx-build --fail-on-warning --quiet --conf-dir docs --doctree-dir build/doctrees . out/site
	cp out/site/README.html out/site/index.html
	doxygen docs/Doxyfile

build-tests: export CMAKE_ARGS += -DMYOPS_BUILD_TESTS=ON -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
build-tests: $(VENV)/dev.installed build/googletest build
	$(BIN)/cmake --build $(MYOPS_BUILD_DIR) --parallel $${MAX_JOBS:-$$(nproc)}

build/googletest:
	scripts/fetch-googletest $@

$(VENV)/%.installed: requirements/%.txt requirements/build.txt | $(BIN)/pip
	$(call stage,Installing $<) $(BIN)/pip install --requirement $<
	@touch $@

$(BIN)/pip:
	$(call stage,Making $(VENV)) $(PYTHON) -m venv $(VENV)

clean:
	rm -rf build dist out python/myops/lib python/myops/include python/myops/*.so python/myops/_build.json \
	  python/myops/_catalogue.py python/myops/functional.py
