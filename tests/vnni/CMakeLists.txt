# The 8-bit contraction tests on the AVX-VNNI and AVX-512 VNNI kernels, whether or not this CPU has
# those. The kernels are built again around SIMDe, and the linker prefers them to the library's.
add_executable(test_vnni emulation.cpp ../backends/compact_test.cpp ../backends/contraction_test.cpp
               ../backends/microkernel_test.cpp ../backends/trial.cpp)
target_link_libraries(test_vnni PRIVATE test_support GTest::gtest_main)
target_precompile_headers(test_vnni REUSE_FROM test_support)
set_source_files_properties(emulation.cpp PROPERTIES COMPILE_OPTIONS "-O2;-Wno-psabi"
                            SKIP_PRECOMPILE_HEADERS ON)
foreach(isa avx2 avx512)
  get_target_property(sources falconet_${isa} SOURCES)
  list(FILTER sources INCLUDE REGEX "_vnni_simd.cpp$")
  add_library(emulated_${isa} OBJECT ${sources})
  target_include_directories(emulated_${isa} BEFORE PRIVATE . ..)
  target_link_libraries(emulated_${isa} PRIVATE falconet_internal)
  target_compile_definitions(emulated_${isa} PRIVATE
                             $<TARGET_PROPERTY:falconet_${isa},COMPILE_DEFINITIONS>)
  target_link_libraries(test_vnni PRIVATE emulated_${isa})
endforeach()
add_test(NAME vnni COMMAND test_vnni --gtest_filter=*int8*:*Int8*:Microkernels.*)
