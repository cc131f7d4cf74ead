# Cross-builds for 32-bit Arm Linux with Debian's g++-arm-linux-gnueabihf.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR armv7l)
set(CMAKE_C_COMPILER arm-linux-gnueabihf-gcc)
set(CMAKE_CXX_COMPILER arm-linux-gnueabihf-g++)
# Only the kernels are compiled for NEON, so that a CPU without it gets an error, and no crash.
# Without this flag, g++ remarks on every function whose calling convention changed in 2017.
set(CMAKE_C_FLAGS_INIT -Wno-psabi)
set(CMAKE_CXX_FLAGS_INIT ${CMAKE_C_FLAGS_INIT})
set(FALCONET_DEPENDENCIES pinned CACHE STRING "")
