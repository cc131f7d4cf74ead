# Cross-builds for macOS 13.3 and later on Apple silicon. On a Mac, use no toolchain file.
#
# zig gives each binary its own C++ runtime, and on macOS one binary then can't catch another's
# exceptions. So this build shows that the code compiles and links, and isn't one to distribute.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_VERSION 22.4)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(zig_target aarch64-macos.13.3)
include(${CMAKE_CURRENT_LIST_DIR}/zig.cmake)
