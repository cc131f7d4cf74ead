# Builds for the manylinux_2_28 wheels, with conda-forge's g++ and its glibc 2.28. MANYLINUX_ARCH is
# x86_64 or aarch64, and the compilers must be on the PATH.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR $ENV{MANYLINUX_ARCH})
set(CMAKE_C_COMPILER ${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-g++)

# Systems of that age have too old a C++ library, so each binary holds what it uses of this one.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-static-libstdc++ -Wl,--exclude-libs,ALL")
endforeach()
set(FALCONET_DEPENDENCIES pinned CACHE STRING "")
