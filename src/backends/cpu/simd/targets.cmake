# Compiles each file here once for each instruction set, and appends the results to `objects`.
#
# Highway's pragmas enable the instructions for the kernels alone. With -m flags instead, an inline
# function from a shared header could be linked in a form that older CPUs can't run.
file(GLOB simd_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
foreach(kind x86 vnni neon)
  set(${kind}_sources ${simd_sources})
  list(FILTER ${kind}_sources INCLUDE REGEX "_${kind}.cpp$")
  list(FILTER simd_sources EXCLUDE REGEX "_${kind}.cpp$")
endforeach()

function(add_simd_target isa highway_target)
  add_library(falconet_${isa} OBJECT ${ARGN})
  target_link_libraries(falconet_${isa} PRIVATE falconet_internal)
  target_precompile_headers(falconet_${isa} PRIVATE ${standard_headers} <hwy/highway.h>)
  # Highway silences these for the intrinsics with pragmas, which a precompiled header forgets.
  target_compile_options(falconet_${isa} PRIVATE
                         $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized>)
  target_compile_options(falconet_${isa} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O2>)
  target_compile_definitions(falconet_${isa} PRIVATE FALCONET_SIMD_ISA=${isa}
    HWY_BASELINE_TARGETS=${highway_target} HWY_COMPILE_ONLY_STATIC HWY_DISABLE_PCLMUL_AES)
  set(objects ${objects} $<TARGET_OBJECTS:falconet_${isa}> PARENT_SCOPE)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND simd_sources ${x86_sources})
  add_simd_target(portable HWY_SSE4 ${simd_sources})
  add_simd_target(avx2 HWY_AVX2 ${simd_sources} ${vnni_sources})
  add_simd_target(avx512 HWY_AVX3 ${simd_sources} ${vnni_sources})
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_simd_target(portable HWY_NEON ${simd_sources} ${neon_sources})
else()
  message(FATAL_ERROR "Falconet needs x86-64 or AArch64, but this is ${CMAKE_SYSTEM_PROCESSOR}.")
endif()
