# Builds a static library, and one static command that runs on any x86-64 Linux.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(zig_target x86_64-linux-musl)
include(${CMAKE_CURRENT_LIST_DIR}/zig.cmake)
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static -s")
set(BUILD_SHARED_LIBS OFF CACHE BOOL "")
# A static program can't load a GPU's driver or a plug-in.
set(FALCONET_GPU OFF CACHE BOOL "")
set(FALCONET_PLUGINS OFF CACHE BOOL "")
