# Users' scripts name the toolchain file by this path too.
include(${CMAKE_CURRENT_LIST_DIR}/toolchains/aarch64.cmake)
