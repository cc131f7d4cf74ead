# Cross-builds for 32-bit Arm Linux with Debian's g++-arm-linux-gnueabihf.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR armv7l)
set(CMAKE_C_COMPILER arm-linux-gnueabihf-gcc)
set(CMAKE_CXX_COMPILER arm-linux-gnueabihf-g++)
# Without the second flag, g++ remarks on every function whose calling convention changed in 2017.
set(CMAKE_C_FLAGS_INIT "-mfpu=neon -Wno-psabi")
set(CMAKE_CXX_FLAGS_INIT ${CMAKE_C_FLAGS_INIT})
set(FALCONET_DEPENDENCIES pinned CACHE STRING "")
