# Adds the cpu backend: its plain sources to falconet_hot, and its SIMD code to `objects`. A file's
# suffix says how it is compiled:
#
#   _simd.cpp          once for each instruction set
#   _x86_simd.cpp      once for each x86-64 instruction set
#   _vnni_simd.cpp     for AVX2 and AVX-512
#   _neon_simd.cpp     for AArch64
#   _armv7_simd.cpp    for 32-bit Arm with NEON
#   _generic_simd.cpp  for any other processor
#   any other .cpp     once
#
# The families are too small to be a translation unit each. The plain code is two units, and the
# SIMD code is one for each suffix. No two files of a unit may define the same file-local name.
file(GLOB_RECURSE cpu_plain CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)

# Moves the paths that match `pattern` from the list named `from` to a new list named `to`.
function(falconet_move_matching from pattern to)
  set(matching ${${from}})
  list(FILTER matching INCLUDE REGEX ${pattern})
  list(FILTER ${from} EXCLUDE REGEX ${pattern})
  set(${to} ${matching} PARENT_SCOPE)
  set(${from} ${${from}} PARENT_SCOPE)
endfunction()

foreach(kind x86 vnni neon armv7 generic)
  falconet_move_matching(cpu_plain "_${kind}_simd\\.cpp$" cpu_${kind})
endforeach()
falconet_move_matching(cpu_plain "_simd\\.cpp$" cpu_simd)

set(contraction_families "/backends/cpu/(attention|compact|conv|depthwise|gemm|winograd)/")
falconet_move_matching(cpu_plain ${contraction_families} cpu_contractions)
falconet_unity_unit(cpu_units cpu_contractions ${cpu_contractions})
falconet_unity_unit(cpu_units cpu_others ${cpu_plain})
target_sources(falconet_hot PRIVATE ${cpu_units})

# Highway's pragmas enable the instructions for the kernels alone. With -m flags instead, an inline
# function from a shared header could be linked in a form that older CPUs can't run.
function(add_simd_target isa definitions)
  add_library(falconet_${isa} OBJECT ${ARGN})
  target_link_libraries(falconet_${isa} PRIVATE falconet_internal)
  # Kernels fill only the part of a stack buffer that they use, which g++ cannot always see.
  target_compile_options(falconet_${isa} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  target_compile_options(falconet_${isa} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O2>)
  target_compile_definitions(falconet_${isa} PRIVATE FALCONET_SIMD_ISA=${isa} ${definitions})
  set(objects ${objects} $<TARGET_OBJECTS:falconet_${isa}> PARENT_SCOPE)
endfunction()

# Sets `result` to whether the preprocessor finds `condition` true. CMAKE_SYSTEM_PROCESSOR names the
# kernel's processor, which on a Raspberry Pi is often 64-bit under a 32-bit system.
include(CheckCXXSourceCompiles)
function(falconet_check_target result condition)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  set(CMAKE_REQUIRED_QUIET ON)
  check_cxx_source_compiles("#if !(${condition})\n#error\n#endif\n" ${result})
endfunction()

if(CMAKE_CXX_BYTE_ORDER STREQUAL BIG_ENDIAN)
  message(FATAL_ERROR "Falconet needs a little-endian processor, since it uses the numbers in model "
                      "files in place. Build for the little-endian form of this one, if it has one.")
endif()
falconet_check_target(FALCONET_IS_X86_64 "__x86_64__")
falconet_check_target(FALCONET_IS_AARCH64 "__aarch64__")
falconet_check_target(FALCONET_IS_ARM_WITH_FPU "__arm__ && __ARM_FP")
falconet_check_target(FALCONET_IS_X87 "__i386__ && !__SSE2_MATH__")
if(FALCONET_IS_ARM_WITH_FPU)
  option(FALCONET_NEON "Use NEON on 32-bit Arm. Turn it off for a CPU that has none" ON)
endif()

falconet_unity_unit(simd_units cpu_common_simd ${cpu_simd})
if(FALCONET_IS_X86_64)
  falconet_unity_unit(simd_units cpu_x86_simd ${cpu_x86})
  # A unit of its own, which tests/vnni replaces by an emulated one.
  falconet_unity_unit(vnni_units cpu_vnni_simd ${cpu_vnni})
  add_simd_target(portable HWY_BASELINE_TARGETS=HWY_SSE4 ${simd_units})
  add_simd_target(avx2 HWY_BASELINE_TARGETS=HWY_AVX2 ${simd_units} ${vnni_units})
  add_simd_target(avx512 HWY_BASELINE_TARGETS=HWY_AVX3 ${simd_units} ${vnni_units})
elseif(FALCONET_IS_AARCH64)
  falconet_unity_unit(simd_units cpu_neon_simd ${cpu_neon})
  add_simd_target(portable "" ${simd_units})
elseif(FALCONET_IS_ARM_WITH_FPU AND FALCONET_NEON)
  falconet_unity_unit(simd_units cpu_armv7_simd ${cpu_armv7})
  add_simd_target(portable FALCONET_ARMV7_NEON ${simd_units})
  target_compile_definitions(falconet_hot PRIVATE FALCONET_ARMV7_NEON)
  # Highway's pragma would require VFPv4, so here flags enable NEON. These objects come after the
  # plain ones, so the linker takes the plain form of any inline function that both have.
  target_compile_options(falconet_portable PRIVATE -march=armv7-a -mfpu=neon)
else()
  falconet_unity_unit(simd_units cpu_generic_simd ${cpu_generic})
  add_simd_target(portable HWY_BASELINE_TARGETS=HWY_EMU128 ${simd_units})
  # g++'s vectoriser has miscompiled Highway's emulated vectors (GCC bug 106322, and later ones).
  target_compile_options(falconet_portable PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-tree-vectorize>)
  if(FALCONET_IS_X87)
    # Its extra precision would defeat the rounding on which exact results depend.
    target_compile_options(falconet_internal INTERFACE -msse2 -mfpmath=sse)
  endif()
endif()
