# Short ways to install, build, test and measure. Plain CMake builds Falconet too.
#
#   make demo        builds the command, and classifies a picture (needs no Python)
#   make demo-boxes  exports a trained detector with PyTorch, and draws its boxes on a photo
#   make build       builds the library and the command
#   make deps        installs the Debian packages for those two
#   make test        builds everything, and runs the C++ and Python tests and the shared cases
#   make test-integration   runs the tests that need Chromium or Ray, or that build a wheel
#   make test-gpu    runs a sample of the tests on Vulkan and OpenCL, software ones if need be
#   make arm         cross-builds the library and the command for 64-bit Arm, into build-arm/install
#   make test-arm    runs a sample of the tests on three emulated Arm CPUs
#   make wheels      builds the wheels; targets.mk has this, and the builds for other systems
#   make sanitize    runs a sample of the C++ tests under AddressSanitizer and UBSan
#   make test-threads   runs the tests that use threads under ThreadSanitizer
#   make fuzz        runs libFuzzer on each reader of files, for SECONDS each
#   make test-full   all of those whole, with the large packages that a few tests skip without
#   make lint        checks format, static analysis, types and the direction of includes
#   make format      formats the C++ and Python
#   make bench       times Falconet beside its peers; ARGS="--help" lists the options
#   make bench-vision      times today's vision models, in float32 and bfloat16
#   make bench-camera      times a frame's way to boxes, beside OpenCV and ultralytics
#   make bench-weights     measures compact weights: speed, memory and time until ready
#   make bench-decoders    times generating text, beside onnxruntime-genai and llama.cpp
#   make bench-dynamic     times text, speech and pictures on new shapes, beside ONNX Runtime
#   make bench-delegate    times the delegate in stock LiteRT, beside Falconet's own sessions
#   make bench-gpu   times it on each GPU, beside CLBlast and ncnn, and asks AMD's compiler about it
#   make gpu-kit     packs a folder that checks, tunes and times the GPUs of another machine
#   make bench-scenarios   times many callers, large batches, large images, denormals and long graphs
#   make bench-quantiser   holds the quantiser against ONNX Runtime's, for error and speed
#   make bench-training    times a training step, beside PyTorch if that is installed
#
# Each installs what it lacks: Debian packages with apt-get, and Python ones into $(VENV).

BUILD ?= build
VENV ?= .venv
JOBS ?= $(shell nproc)
SHARED ?= ../shared
MODELS ?= $(wildcard $(SHARED)/models)
# With SHARDS above 1 `make sanitize`, `test-arm` and `test-gpu` run a part of the tests, and SEED
# says which.
SEED ?= 0
SHARDS ?= 3
GPUS ?= vulkan opencl
FUZZ ?= onnx tflite armnn options tensor labels exif idx checkpoint cache weights settings archive \
  description image frames editing
SECONDS ?= 60

# make splits an absolute path at its spaces, and only these targets do without one.
ifneq ($(and $(word 2,$(CURDIR)),$(filter-out build demo deps clean,$(MAKECMDGOALS))),)
$(error The path "$(CURDIR)" has a space, which make can't handle. Move the checkout, or use CMake)
endif

BUILD_PACKAGES := g++ cmake ninja-build libfmt-dev libflatbuffers-dev libprotozero-dev libhwy-dev \
  libxxhash-dev nlohmann-json3-dev libcli11-dev libzip-dev zlib1g-dev ccache \
  libjpeg-dev libpng-dev libwebp-dev libfreetype-dev fonts-dejavu-core \
  libvulkan-dev glslang-dev spirv-tools ocl-icd-opencl-dev
TEST_PACKAGES := libgtest-dev libgmock-dev libsimde-dev python3-dev python3-venv pkg-config git \
  graphviz dataset-fashion-mnist
INTEGRATION_PACKAGES := chromium
FULL_PACKAGES := flite libarmnn-dev libarmnntfliteparser-dev libarmnn-cpuref-backend22 \
  qemu-system-x86 cpio
GPU_PACKAGES := mesa-vulkan-drivers vulkan-validationlayers pocl-opencl-icd oclgrind
ARM_PACKAGES := g++-aarch64-linux-gnu
ARM_TEST_PACKAGES := qemu-user llvm-19
ARM_LIBRARIES := libzip-dev libzip4 zlib1g-dev zlib1g libbz2-1.0 libssl3 libgtest-dev \
  libjpeg62-turbo-dev libjpeg62-turbo libpng-dev libpng16-16 libwebp-dev libwebp7 libfreetype-dev \
  libfreetype6 libbrotli1 \
  libgmock-dev libvulkan-dev libvulkan1 glslang-dev spirv-tools ocl-icd-opencl-dev ocl-icd-libopencl1
LINT_PACKAGES := clang-format-19 clang-tidy-19
SANITIZE_PACKAGES := clang-19 libclang-rt-19-dev lld-19 llvm-19

BIN := $(abspath $(VENV))/bin
PYTHON := PATH="$(BIN):$$PATH" PYTHONPATH=$(abspath $(BUILD))/python $(BIN)/python
FOLDERS := $(wildcard include src interop cli python tests bench examples)
CPP_SOURCES = $(shell find $(FOLDERS) -name '*.cpp' -o -name '*.c')
CPP_HEADERS = $(shell find $(FOLDERS) -name '*.hpp' -o -name '*.h')

# The tests and benchmarks run ONNX Runtime, which would otherwise send usage reports.
export ORT_DISABLE_TELEMETRY := 1

# With these, ccache serves a copy of the checkout too, as when a test installs one with pip. The
# last is what it needs to work with precompiled headers.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_DEPEND := 1
export CCACHE_SLOPPINESS := pch_defines,time_macros,include_file_mtime,include_file_ctime

# $(call configure,FOLDER). A folder that exists keeps its generator and compiler launcher.
configure = cmake -S . -B $(1) --log-level=WARNING $(if $(wildcard $(1)/CMakeCache.txt),,-G Ninja \
  $(if $(shell command -v ccache),-DCMAKE_CXX_COMPILER_LAUNCHER=ccache))

.PHONY: build demo deps test-deps configure-all test test-cpp test-python test-shared sanitize \
  arm configure-arm test-arm test-full lint format bench-programs bench bench-scenarios clean \
  bench-dynamic bench-training test-gpu bench-gpu gpu-kit test-threads fuzz fuzzer test-integration \
  bench-vision bench-camera bench-weights bench-decoders full-deps new-lavapipe bench-delegate \
  demo-boxes bench-quantiser
.NOTPARALLEL:

build: deps
	$(call configure,$(BUILD))
	cmake --build $(BUILD) -j $(JOBS) --target falconet_cli falconet_interop

demo: build
	$(BUILD)/bin/falconet run examples/fashion/model.onnx -i examples/fashion/boot.png \
	  --labels examples/fashion/labels.txt

# The exporter's pins conflict with the tests', so it has an environment of its own.
BOXES := $(BUILD)/demo-boxes

$(BOXES)/installed: requirements/demo-boxes.txt
	@scripts/install-packages python3-venv
	python3 -m venv $(BOXES)/venv
	$(BOXES)/venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile -r $<
	$(BOXES)/venv/bin/python -m optimum.commands.optimum_cli export onnx \
	  --model facebook/detr-resnet-50 --task object-detection $(BOXES)/detr
	cp $(BOXES)/venv/lib/*/site-packages/skimage/data/coffee.png $(BOXES)
	touch $@

demo-boxes: build $(BOXES)/installed
	$(BUILD)/bin/falconet run $(BOXES)/detr/model.onnx -i $(BOXES)/coffee.png --draw $(BUILD)/boxes.jpg

deps:
	@scripts/install-packages $(BUILD_PACKAGES)

test-deps:
	@scripts/install-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)

$(VENV)/%.installed: requirements/%.txt | test-deps
	test -x $(BIN)/pip || python3 -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -r $<
	touch $@

configure-all: test-deps $(VENV)/test.installed
	$(call configure,$(BUILD)) -DFALCONET_TESTS=ON -DFALCONET_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python

test: test-cpp test-python test-shared test-gpu

test-cpp: configure-all
	cmake --build $(BUILD) -j $(JOBS)
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --no-tests=error

test-python: configure-all
	cmake --build $(BUILD) -j $(JOBS) --target falconet_cli falconet_python falconet_backend_mock
	FALCONET_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest -q -rs -n $(JOBS) --dist loadfile \
	  -m "not integration" $(PYTHON_TESTS)

test-integration: configure-all $(VENV)/integration.installed
	@scripts/install-packages $(INTEGRATION_PACKAGES)
	cmake --build $(BUILD) -j $(JOBS) --target falconet_cli falconet_python
	FALCONET_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest -q -rs -m integration

CHECK = $(PYTHON) $(SHARED)/check --command $(BUILD)/bin/falconet --jobs $(JOBS)
# Models that the cpu backend runs alone, with each instruction set.
CPU_ONLY := mlperf_(ad|vww|resnet)|mlperf_kws_int8|mobilenet_v[12]_[0-9]|face_detect_short
CPU_ONLY := $(CPU_ONLY)|hand_landmark|deeplab|micro_speech|mnist_cntk|espcn|yunet|ppocr

test-shared: build $(VENV)/test.installed
ifeq ($(wildcard $(SHARED)/check),)
	@echo "Skipped the shared models and cases: $(SHARED) is absent."
else
	$(CHECK) $(SHARED)/models $(SHARED)/cases -- --backend cpu
	$(CHECK) $(SHARED)/models $(SHARED)/cases -- --backend reference
	for backend in cpu reference; do \
	  $(CHECK) $(SHARED)/reports/ordinary -- --backend $$backend && \
	  $(CHECK) $(SHARED)/reports -- --backend $$backend --no-fast-math || exit; \
	done
	for isa in avx512 avx512-novnni avx2 avx2-novnni portable; do \
	  FALCONET_ISA=$$isa $(CHECK) $(SHARED)/models --match '$(CPU_ONLY)' \
	    -- --backend cpu --no-fallback || exit; \
	done
endif

test-gpu: configure-all
	@scripts/install-packages $(GPU_PACKAGES)
	cmake --build $(BUILD) -j $(JOBS) --target falconet_cli falconet_python test_backends test_passes \
	  gpu_faults gpu_shared_memory
	FALCONET_BUILD=$(abspath $(BUILD)) FALCONET_SHARED=$(abspath $(SHARED)) SEED=$(SEED) \
	  SHARDS=$(SHARDS) FALCONET_TEST_GPUS="$(GPUS)" FALCONET_CACHE=$(abspath $(BUILD))/gpu-cache \
	  $(PYTHON) -m pytest -q -rs -n $(JOBS) tests/gpu tests/python/test_python_locale.py

# Debian's lavapipe has no cooperative matrices, and conda-forge's has.
new-lavapipe:
	$(if $(shell command -v micromamba),test -d $(BUILD)/$@ || micromamba create -y -q \
	  -p $(abspath $(BUILD))/$@ -c conda-forge 'mesa-lavapipe>=26', \
	  @echo "Cooperative matrices won't be tested: that needs micromamba.")

# $(call test_target,NAME) runs those of tests/targets that are for the build in $(BUILD)-NAME.
test_target = FALCONET_TARGET=$(1) FALCONET_TARGET_BUILD=$(abspath $(BUILD)-$(1)) \
  FALCONET_BUILD=$(abspath $(BUILD)) FALCONET_SHARED=$(abspath $(SHARED)) SEED=$(SEED) \
  SHARDS=$(SHARDS) $(PYTHON) -m pytest -q -rs tests/targets

ARM := $(BUILD)-arm

$(ARM)/libraries/fetched: Makefile
	scripts/fetch-arm-libraries $(@D) $(ARM_LIBRARIES)
	touch $@

configure-arm: deps $(ARM)/libraries/fetched
	@scripts/install-packages $(ARM_PACKAGES)
	$(call configure,$(ARM)) --toolchain cmake/toolchains/aarch64.cmake -DFALCONET_TESTS=ON

arm: configure-arm
	cmake --build $(ARM) -j $(JOBS) --target falconet_cli falconet_interop
	cmake --install $(ARM) --prefix $(abspath $(ARM))/install >/dev/null

test-arm: configure-all arm
	@scripts/install-packages $(ARM_TEST_PACKAGES)
	cmake --build $(BUILD) -j $(JOBS) --target falconet_cli falconet_python
	cmake --build $(ARM) -j $(JOBS) --target test_backends
	$(call test_target,arm)
	$(PYTHON) -m bench.arm_estimates $(ARM)/lib/libfalconet.so

# $(call configure_sanitizers,FOLDER,FLAGS). clang builds these three times as fast as g++. Warnings
# (-w) are for `make lint` to report.
configure_sanitizers = scripts/install-packages $(SANITIZE_PACKAGES) && \
  $(call configure,$(1)) -DFALCONET_TESTS=ON -DFALCONET_CLI=OFF -DFALCONET_GPU=OFF \
  -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_BUILD_TYPE=Debug \
  -DCMAKE_CXX_FLAGS_DEBUG=-gline-tables-only -DCMAKE_CXX_FLAGS="$(2) -fno-sanitize-recover=all -w" \
  -DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld -DCMAKE_SHARED_LINKER_FLAGS=-fuse-ld=lld
ASAN_UBSAN := -fsanitize=address -fsanitize=undefined

sanitize: test-deps
	$(call configure_sanitizers,$(BUILD)-sanitize,$(ASAN_UBSAN))
	cmake --build $(BUILD)-sanitize -j $(JOBS)
	GTEST_TOTAL_SHARDS=$(SHARDS) GTEST_SHARD_INDEX=$$(($(SEED) % $(SHARDS))) \
	  ctest --test-dir $(BUILD)-sanitize -j $(JOBS) --output-on-failure --no-tests=error

test-threads: test-deps
	$(call configure_sanitizers,$(BUILD)-threads,-fsanitize=thread)
	cmake --build $(BUILD)-threads -j $(JOBS) --target test_base test_runtime
	$(BUILD)-threads/bin/test_base --gtest_filter='-*Fork*'
	$(BUILD)-threads/bin/test_runtime --gtest_filter='*Threads*'

CORPUS := $(abspath $(BUILD)-fuzz)/corpus

$(CORPUS):
	PYTEST_ADDOPTS="-p fuzz_seeds -o pythonpath=tests/fuzz" FALCONET_SEEDS=$@ $(MAKE) test-python \
	  PYTHON_TESTS="tests/formats tests/armnn"

fuzzer: test-deps
	$(call configure_sanitizers,$(BUILD)-fuzz,-O1 $(ASAN_UBSAN) -fsanitize=fuzzer-no-link)
	cmake --build $(BUILD)-fuzz -j $(JOBS) --target falconet_fuzz

# A finding is left in that folder, in a file that the fuzzer runs again if it is given its name.
fuzz: fuzzer | $(CORPUS)
	cd $(BUILD)-fuzz && for target in $(FUZZ); do \
	  FALCONET_FUZZ=$$target bin/falconet_fuzz -max_total_time=$(SECONDS) -max_len=8192 -timeout=10 \
	    corpus/$$target || exit; \
	done

full-deps: $(VENV)/full.installed
	@scripts/install-packages $(FULL_PACKAGES)

test-full: SHARDS := 1
test-full: export FALCONET_FULL := 1
test-full: full-deps new-lavapipe test test-integration test-arm sanitize test-threads
	$(MAKE) SHARDS=1 $(EXTRA_TARGETS:%=test-%) test-bare

lint: configure-all configure-arm $(VENV)/lint.installed $(VENV)/zig.installed
	@scripts/install-packages $(LINT_PACKAGES)
	@echo clang-format-19; clang-format-19 --dry-run --Werror $(CPP_SOURCES) $(CPP_HEADERS)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(PYTHON) scripts/check_includes.py
	@echo clang-tidy-19; $(PYTHON) scripts/clang_tidy.py --build $(BUILD) --build $(ARM) \
	  --jobs $(JOBS) $(CPP_SOURCES)

format: $(VENV)/lint.installed
	@scripts/install-packages $(LINT_PACKAGES)
	@clang-format-19 -i $(CPP_SOURCES) $(CPP_HEADERS)
	$(BIN)/ruff format

BENCH_OPTIONS = --build $(BUILD) $(if $(MODELS),--folder $(MODELS)) \
  $(if $(CACHE),--cache $(CACHE)) $(ARGS)
BF16_ENGINES = $(shell grep -qwE 'avx512_bf16|bf16' /proc/cpuinfo && echo bf16 openvino_bf16)

bench-programs: configure-all $(VENV)/bench.installed
	cmake --build $(BUILD) -j $(JOBS) --target falconet_cli falconet_python falconet_peak

bench: bench-programs
	$(PYTHON) -m bench.compare $(BENCH_OPTIONS)
	$(if $(ARGS),,$(MAKE) -k bench-training bench-dynamic bench-vision bench-weights bench-decoders)

bench-vision: bench-programs
	$(PYTHON) -m bench.compare --models vision --engines falconet onnxruntime openvino $(BF16_ENGINES) \
	  --rounds 3 --openings 1 --out $(BUILD)/bench-results/vision $(BENCH_OPTIONS)

bench-camera: bench-programs
	$(PYTHON) -m bench.camera $(BENCH_OPTIONS)

bench-weights: bench-programs
	$(PYTHON) -m bench.weights $(BENCH_OPTIONS)

bench-decoders: bench-programs
	$(PYTHON) -m bench.decoders $(BENCH_OPTIONS)

bench-dynamic: bench-programs
	$(PYTHON) -m bench.dynamic $(BENCH_OPTIONS)

bench-delegate: bench-programs
	$(PYTHON) -m bench.delegate $(BENCH_OPTIONS)

bench-quantiser: bench-programs
	$(PYTHON) -m bench.quantiser --cache $(or $(CACHE),$(BUILD)/bench-cache) \
	  --out $(BUILD)/bench-results $(ARGS)

bench-training: bench-programs
	$(PYTHON) -m bench.training --out $(BUILD)/bench-results $(ARGS)

bench-gpu: configure-all
	@scripts/install-packages libclblast-dev mesa-vulkan-drivers
	cmake --build $(BUILD) -j $(JOBS) --target falconet_cli falconet_python
	$(PYTHON) -m bench.gpu_compiler --build $(BUILD) --out $(BUILD)/bench-results
	$(PYTHON) -m bench.gpu $(BENCH_OPTIONS)
	$(if $(ARGS),,$(PYTHON) -m bench.gpu_ncnn $(BENCH_OPTIONS))

gpu-kit: configure-all
	cmake --build $(BUILD) -j $(JOBS) --target falconet_cli falconet_python
	$(PYTHON) -m bench.gpu_kit $(BENCH_OPTIONS)

bench-scenarios: bench-programs
	$(PYTHON) -m bench.scenarios $(BENCH_OPTIONS)
	$(if $(ARGS),,$(PYTHON) -m bench.scaling)

include targets.mk

clean:
	rm -rf $(BUILD) $(addprefix $(BUILD)-,arm sanitize threads fuzz bare $(EXTRA_TARGETS)) dist
