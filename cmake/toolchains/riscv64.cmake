# Cross-builds for 64-bit RISC-V Linux with Debian's g++-riscv64-linux-gnu. It stands for every
# processor that gets the generic kernels.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR riscv64)
set(CMAKE_C_COMPILER riscv64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER riscv64-linux-gnu-g++)
set(FALCONET_DEPENDENCIES pinned CACHE STRING "")
