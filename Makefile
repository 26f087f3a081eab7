# Each target sets up what it needs under build/, and is quick the second time.
# docs/development.md says what each one does.
PYTHON ?= python3
BIN := build/venv/bin
TORCH_BIN := build/venv-torch/bin
EMULATE := $(BIN)/python -m tools.emulate
# Without this, a tree that was built in place would stand before the installed package.
INSTALLED := PYTHONSAFEPATH=1
HOST := $(shell $(PYTHON) tools/targets.py 2>/dev/null)
HOST_WHEEL = dist/*manylinux*_$(HOST).whl
TARGETS := aarch64 armv7l musl macos x86_64
SOURCES := pyproject.toml setup.py $(shell find csrc -type f) $(shell find armnorm -name '*.py' -o -name '*.pyi')
C_FILES := $(shell find csrc tests examples bench tools -name '*.[ch]')
STAMPS := build/stamps
DONE = @mkdir -p $(@D) && touch $@
export PIP_DISABLE_PIP_VERSION_CHECK = 1
export ARMNORM_ONNX_CASES = $(CURDIR)/build/onnx-cases.pickle

.PHONY: run setup test test-native test-aarch64 test-slow test-models test-onnxruntime \
	test-wheels test-armv7l test-cores test-oldest test-free-threaded test-installs test-builds \
	sanitize wheels lib lint lint-workflows bench bench-cycles bench-onnxruntime check-cycles clean
.SECONDARY:

run: $(STAMPS)/installed
	cd build && ../$(BIN)/python -m armnorm
	$(BIN)/python examples/quickstart.py

# ---- Environments ----

# $(call need_python,PYTHON,MINOR,WHO)
need_python = @$(1) -c 'import sys; sys.exit(sys.version_info < (3, $(2)))' || { echo \
	"$(3) Python 3.$(2) or later: install one, run make clean, and pass PYTHON=python3.$(2)"; exit 1; }
new_venv = -m venv $@ && $@/bin/pip install -q 'pip>=25.1' || { rm -rf $@; exit 1; }

build/venv build/venv-torch:
	$(call need_python,$(PYTHON),10,armnorm needs)
	@tools/need python3-venv $(PYTHON) -c 'import ensurepip'
	$(PYTHON) $(new_venv)

build/venv-oldest:
	python=$$(tools/find_python 3.10) && "$$python" $(new_venv)

build/venv-free-threaded:
	python=$$(tools/find_python 3.14t) && "$$python" $(new_venv)

$(STAMPS)/compiler:
	@tools/need build-essential cc --version
	@tools/need python3-dev $(PYTHON) -c 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")'
	$(DONE)

$(STAMPS)/installed: $(SOURCES) | build/venv $(STAMPS)/compiler
	rm -rf build/lib.*
	$(BIN)/pip install -q .
	@tools/need libopenblas0 $(BIN)/python -c 'import numpy' # Raspberry Pi OS's wheel lacks it
	$(DONE)

$(STAMPS)/tools: pyproject.toml | build/venv
	$(call need_python,$(BIN)/python,11,The development tools need)
	$(BIN)/pip install -q --group build
	$(DONE)

# One after the other, since two pips must not write to one environment at once.
$(STAMPS)/installed: | $(if $(filter-out run,$(MAKECMDGOALS)),$(STAMPS)/tools)
$(STAMPS)/checkers: pyproject.toml | $(STAMPS)/tools $(STAMPS)/installed
	$(BIN)/pip install -q --group test --group dask --group numba --group lint
	$(DONE)

$(STAMPS)/torch-packages: pyproject.toml | build/venv-torch
	$(call need_python,$(TORCH_BIN)/python,11,The development tools need)
	$(TORCH_BIN)/pip install -q --group test --group models --group bench cffi
	echo '$(CURDIR)' > "$$(echo build/venv-torch/lib/python*/site-packages)/bench-and-tools.pth"
	$(DONE)

# Models and benchmarks run on the wheel that this machine's users would get.
$(STAMPS)/torch: $(STAMPS)/torch-packages $(STAMPS)/wheel-$(HOST)
	$(TORCH_BIN)/pip install -q --force-reinstall --no-deps $(HOST_WHEEL)
	$(DONE)

setup: $(STAMPS)/checkers

# ---- Building ----

$(STAMPS)/sdist: $(SOURCES) README.md CMakeLists.txt | $(STAMPS)/tools
	rm -f dist/armnorm-*.tar.gz
	$(BIN)/python -m build -q -n -s
	$(DONE)

$(STAMPS)/wheel-%: $(STAMPS)/sdist tools/targets.py tools/wheels.py tools/check_wheel.py
	$(BIN)/python -m tools.wheels $*
	$(DONE)

# Without its dist/ a stamp is worth nothing.
ifeq ($(wildcard dist/*.tar.gz),)
.PHONY: $(STAMPS)/sdist
endif

wheel-%: $(STAMPS)/wheel-% ;
wheels: $(TARGETS:%=$(STAMPS)/wheel-%)

lib: $(if $(TARGET),$(STAMPS)/tools)
	@$(if $(TARGET),,tools/need build-essential $(CC) --version)
	$(if $(TARGET),$(BIN)/python,$(PYTHON)) -m tools.library $(TARGET)

# ---- Testing ----

# onnx takes minutes to generate its node tests under QEMU.
build/onnx-cases.pickle: tests/onnx_cases.py $(STAMPS)/checkers
	$(BIN)/python tests/onnx_cases.py $@

test: test-native test-aarch64

test-native: $(STAMPS)/installed build/onnx-cases.pickle
	$(BIN)/python -m tools.c_tests native
	$(INSTALLED) $(BIN)/python -m pytest -q

# The wheel runs on glibc, so the C tests take musl. They cover the scalar backend there too.
test-aarch64: $(STAMPS)/wheel-aarch64 build/onnx-cases.pickle
	$(BIN)/python -m tools.c_tests musl
	$(EMULATE) aarch64 -m pytest -q -n 2 --expect-backend=neon --without=dask,numba,scalar \
		--expect-wheel=dist/*manylinux*_aarch64.whl

test-slow: $(STAMPS)/installed $(STAMPS)/checkers
	$(INSTALLED) $(BIN)/python -m pytest -q -m slow

test-models: $(STAMPS)/torch $(STAMPS)/wheel-aarch64
	$(INSTALLED) $(TORCH_BIN)/python -m pytest -q tests/models --expect-wheel=$(HOST_WHEEL)

test-onnxruntime: $(STAMPS)/torch $(STAMPS)/wheel-aarch64 build/onnx-cases.pickle
	$(TORCH_BIN)/python -m tools.onnx_models $(if $(ALL),,--without kokoro)
	$(TORCH_BIN)/python -m tools.onnxruntime_tests $(if $(ALL),--all)

# The C tests and the last self-test cover this target's scalar backend. Without ALL=1, the suite
# keeps to the files that bear on its kernels and on 32-bit sizes.
ARMV7L_TESTS := $(if $(ALL),,$(patsubst %,tests/test_%.py,accuracy faults layouts limits same_bits))
test-armv7l: $(STAMPS)/wheel-armv7l
	$(BIN)/python -m tools.c_tests armv7l
	$(EMULATE) armv7l -m pytest -q -n 2 --expect-backend=neon \
		--without=dask,ml_dtypes,numba,onnx,scalar --expect-wheel=dist/*_armv7l.whl $(ARMV7L_TESTS)
	QEMU_CPU=cortex-a9 $(EMULATE) armv7l -m armnorm
	QEMU_CPU=cortex-a9,neon=off,vfp-d32=off $(EMULATE) armv7l -m armnorm | tools/expect 'backend: *scalar'

# This machine's wheel in a clean environment, with the oldest Python and packages that it admits.
# Python 3.10 has no PYTHONSAFEPATH, so the suite runs from another folder than the tree's.
test-oldest: $(STAMPS)/wheel-$(HOST) build/onnx-cases.pickle | build/venv-oldest
	$(BIN)/python -m tools.floors bfloat16 onnx dask > build/floors.txt
	build/venv-oldest/bin/pip install -q --no-compile --only-binary=:all: -r build/floors.txt \
		'dask[distributed]' pytest hypothesis
	build/venv-oldest/bin/pip install -q --force-reinstall --no-deps $(HOST_WHEEL)
	cd build && venv-oldest/bin/python -m pytest -q ../tests/test_*.py --without=numba \
		--expect-wheel=../$(HOST_WHEEL)

# Free-threaded Python has no stable ABI, so pip builds from source. With the compiler and flags of
# the main environment, ccache has every kernel already.
main_config = "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_config_var("$(1)"))')"
test-free-threaded: $(STAMPS)/sdist $(STAMPS)/installed | build/venv-free-threaded
	CC=$(call main_config,CC) CFLAGS=$(call main_config,CFLAGS) build/venv-free-threaded/bin/pip \
		install -q --no-compile --no-cache-dir dist/armnorm-*.tar.gz pytest hypothesis ml_dtypes
	$(INSTALLED) build/venv-free-threaded/bin/python -m pytest -q --without=dask,numba,onnx,scalar

test-installs: $(STAMPS)/wheel-$(HOST) $(STAMPS)/checkers
	$(INSTALLED) $(BIN)/python -m pytest -q tests/builds/test_installs.py

test-builds: $(STAMPS)/wheel-aarch64 $(STAMPS)/wheel-armv7l $(STAMPS)/checkers
	$(BIN)/python -m tools.c_tests gcc-aarch64 gcc-armv6
	$(INSTALLED) $(BIN)/python -m pytest -q tests/builds --ignore=tests/builds/test_installs.py

test-wheels: test-armv7l test-installs test-builds test-oldest test-free-threaded wheels test-cores

test-cores: $(STAMPS)/wheel-aarch64 $(STAMPS)/wheel-x86_64
	for cpu in cortex-a72 neoverse-n1 max; do \
		QEMU_CPU=$$cpu $(EMULATE) aarch64 -m armnorm | tools/expect 'backend: *neon' || exit; done
	$(EMULATE) x86_64 -m armnorm | tools/expect 'backend: *scalar'

sanitize: $(STAMPS)/compiler
	$(PYTHON) -m tools.c_tests asan asan-neon tsan

# ---- Checking and measuring ----

lint: $(STAMPS)/checkers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@tools/need nodejs node --version
	PYRIGHT_PYTHON_IGNORE_WARNINGS=1 $(BIN)/pyright --pythonpath $(BIN)/python tests/typed_program.py
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/python -m tools.warnings_as_errors

lint-workflows:
	@command -v actionlint >/dev/null || { echo "Install actionlint; conda-forge has it"; exit 1; }
	actionlint

bench: $(STAMPS)/torch bench-cycles
	$(INSTALLED) $(TORCH_BIN)/python -m bench.wall
	$(INSTALLED) $(TORCH_BIN)/python -m bench.gaps
	$(INSTALLED) $(TORCH_BIN)/python -m bench.accuracy
	$(INSTALLED) $(TORCH_BIN)/python -m bench.torch_wall
	$(INSTALLED) $(TORCH_BIN)/python -m bench.torch_survey
	$(BIN)/python -m bench.torch_cycles
	$(INSTALLED) $(TORCH_BIN)/python -m bench.chart

bench-cycles: $(STAMPS)/wheel-aarch64
	$(BIN)/python -m bench.cycles

bench-onnxruntime: $(STAMPS)/torch $(STAMPS)/wheel-aarch64
	$(TORCH_BIN)/python -m tools.onnx_models
	for what in 'ort nodes' 'ort runs' 'ort start-up' 'ort_cycles nodes' 'ort_cycles models'; do \
		$(INSTALLED) $(TORCH_BIN)/python -m bench.$$what || exit; done

check-cycles: $(STAMPS)/checkers
	$(BIN)/python -m bench.cycles --check

clean:
	rm -rf build dist *.egg-info
