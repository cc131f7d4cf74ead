# Cross-builds for 64-bit Arm Linux with Debian's g++-aarch64-linux-gnu:
#
#   cmake -S . -B build-arm --toolchain cmake/toolchains/aarch64.cmake
#
# The library needs only headers, and takes the host's. The command and the tests need libraries,
# which are looked for where `make arm` unpacks them, and among the host's arm64 packages.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)

set(libraries ${CMAKE_BINARY_DIR}/libraries)
list(APPEND CMAKE_PREFIX_PATH ${libraries}/usr)
set(library_path ${libraries}/usr/lib/aarch64-linux-gnu:${libraries}/lib/aarch64-linux-gnu)
set(CMAKE_EXE_LINKER_FLAGS_INIT "-Wl,-rpath-link,\"${library_path}\"")
set(CMAKE_CROSSCOMPILING_EMULATOR
    qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=${library_path})
