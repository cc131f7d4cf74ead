# Builds for other systems and toolchains, and their tests. The Makefile includes this.
#
#   make wheels      writes the manylinux wheels for x86-64 and 64-bit Arm, and the sdist, into dist/
#   make NAME        builds one of $(TOOLCHAINS) or $(NEWEST) into build-NAME/install
#   make test-NAME   builds and tests one of $(EXTRA_TARGETS)
#   make test-extra  does that for the one that SEED picks
#   make test-bare   runs `make demo` and `make test` in a new Debian 12 root; it needs root

TOOLCHAINS := arm32 riscv64 musl windows macos
NEWEST := newest-gcc newest-clang
WHEELS := wheels-x86_64 wheels-aarch64
EXTRA_TARGETS := $(TOOLCHAINS) $(NEWEST) $(WHEELS) embedded

.PHONY: $(EXTRA_TARGETS) $(EXTRA_TARGETS:%=test-%) wheels sdist test-extra test-bare

# The pinned dependencies come through apt, which reaches them where their own sites can't be
# reached. With `DOWNLOADS=`, CMake downloads them from those sites.
DOWNLOADS ?= $(abspath $(BUILD))/downloads
$(EXTRA_TARGETS) test-embedded test-integration: export FALCONET_DOWNLOADS := $(DOWNLOADS)
$(EXTRA_TARGETS) test-integration: $(DOWNLOADS:%=%/copied)

$(DOWNLOADS)/copied: cmake/dependencies/releases.txt
	@scripts/install-packages xz-utils
	scripts/copy-dependencies $(@D)
	touch $@

# The Debian packages that build each target, and those that test it.
PACKAGES_arm32 := g++-arm-linux-gnueabihf
PACKAGES_riscv64 := g++-riscv64-linux-gnu
# libjpeg-turbo's fast code for x86 is in assembly.
PACKAGES_musl := nasm
PACKAGES_windows := nasm
TEST_PACKAGES_arm32 := qemu-user
TEST_PACKAGES_riscv64 := qemu-user
TEST_PACKAGES_windows := wine wine64
TEST_PACKAGES_wheels-aarch64 := qemu-user
TEST_PACKAGES_macos := llvm-19
TEST_PACKAGES_embedded := pkg-config
$(addprefix test-,$(NEWEST) wheels-x86_64): DRIVERS := $(GPU_PACKAGES)

# $(call build_and_install,OPTIONS). OPTIONS on make's command line are passed to CMake too.
define build_and_install
$(call configure,$(BUILD)-$@) $(1) $(OPTIONS)
cmake --build $(BUILD)-$@ -j $(JOBS)
cmake --install $(BUILD)-$@ --prefix $(abspath $(BUILD)-$@)/install >/dev/null
endef

ZIG = $(shell $(BIN)/python -c 'import ziglang; print(ziglang.__path__[0])')/zig
musl windows macos: $(VENV)/zig.installed
musl windows macos: ZIG_OPTION = -DFALCONET_ZIG=$(ZIG)

$(TOOLCHAINS):
	@scripts/install-packages cmake ninja-build ccache $(PACKAGES_$@)
	$(call build_and_install,--toolchain cmake/toolchains/$@.cmake $(ZIG_OPTION))

# conda-forge's newest compilers, CMake and libraries. It has no protozero, which is fetched.
CONDA := $(abspath $(BUILD))/conda-newest
NEWEST_PACKAGES := gxx clangxx cmake libhwy fmt flatbuffers nlohmann_json xxhash cli11 zlib libzip \
  libjpeg-turbo libpng libwebp freetype glslang spirv-tools libvulkan-headers opencl-headers
COMPILERS_newest-gcc := -DCMAKE_C_COMPILER=gcc -DCMAKE_CXX_COMPILER=g++
COMPILERS_newest-clang := -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++

$(NEWEST): export PATH := $(CONDA)/bin:$(PATH)
$(NEWEST): deps
	scripts/conda-environment "$(CONDA)" $(NEWEST_PACKAGES)
	$(call build_and_install,$(COMPILERS_$@) -DCMAKE_PREFIX_PATH=$(CONDA) -DFALCONET_REQUIRE_GPU=ON \
	  -DCMAKE_IGNORE_PREFIX_PATH="/usr;/")

wheels: $(WHEELS) sdist

$(WHEELS): wheels-%: deps $(VENV)/wheels.installed
	PATH="$$PATH:$(BIN)" CMAKE_CXX_COMPILER_LAUNCHER=ccache scripts/build-wheels $* $(BUILD)-$@

sdist: $(VENV)/wheels.installed
	$(BIN)/python -m build --sdist --outdir dist >/dev/null

$(WHEELS:%=test-%): sdist

# Its test builds it, as the project of a user would.
embedded: deps

$(EXTRA_TARGETS:%=test-%): test-%: % build $(VENV)/test.installed
	@scripts/install-packages $(TEST_PACKAGES_$*) $(DRIVERS)
	$(call test_target,$*)

test-extra:
	$(MAKE) test-$(word $(shell echo $$(($(SEED) % $(words $(EXTRA_TARGETS)) + 1))),$(EXTRA_TARGETS))

test-bare:
	@scripts/install-packages debootstrap git
	scripts/in-bare-debian $(BUILD)-bare 'make demo && make test'
