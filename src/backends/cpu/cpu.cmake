# Adds the cpu backend: its plain sources to falconet_hot, and its SIMD code to `objects`. A file's
# suffix says how it is compiled:
#
#   _simd.cpp       once for each instruction set
#   _x86_simd.cpp   once for each x86 instruction set
#   _vnni_simd.cpp  for AVX2 and AVX-512
#   _neon_simd.cpp  for AArch64
#   any other .cpp  once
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

foreach(kind x86 vnni neon)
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
function(add_simd_target isa highway_target)
  add_library(falconet_${isa} OBJECT ${ARGN})
  target_link_libraries(falconet_${isa} PRIVATE falconet_internal)
  # Kernels fill only the part of a stack buffer that they use, which g++ cannot always see.
  target_compile_options(falconet_${isa} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  target_compile_options(falconet_${isa} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O2>)
  target_compile_definitions(falconet_${isa} PRIVATE FALCONET_SIMD_ISA=${isa}
    HWY_BASELINE_TARGETS=${highway_target} HWY_COMPILE_ONLY_STATIC HWY_DISABLE_PCLMUL_AES)
  set(objects ${objects} $<TARGET_OBJECTS:falconet_${isa}> PARENT_SCOPE)
endfunction()

falconet_unity_unit(simd_units cpu_common_simd ${cpu_simd})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  falconet_unity_unit(simd_units cpu_x86_simd ${cpu_x86})
  # A unit of its own, which tests/vnni replaces by an emulated one.
  falconet_unity_unit(vnni_units cpu_vnni_simd ${cpu_vnni})
  add_simd_target(portable HWY_SSE4 ${simd_units})
  add_simd_target(avx2 HWY_AVX2 ${simd_units} ${vnni_units})
  add_simd_target(avx512 HWY_AVX3 ${simd_units} ${vnni_units})
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  falconet_unity_unit(simd_units cpu_neon_simd ${cpu_neon})
  add_simd_target(portable HWY_NEON ${simd_units})
else()
  message(FATAL_ERROR "Falconet needs x86-64 or AArch64, but this is ${CMAKE_SYSTEM_PROCESSOR}.")
endif()
