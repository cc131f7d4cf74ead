# One program for each folder that has *_test.cpp files: test_ops, test_formats and so on.
find_package(GTest REQUIRED)

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
falconet_unity_by_folder(support)
add_library(test_support STATIC EXCLUDE_FROM_ALL ${support})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC falconet_unhidden GTest::gmock)
# Tests spend their time in the library, and their own code builds much faster unoptimised.
# The programs must have the library's -fPIC to use its precompiled header.
target_compile_options(test_support PUBLIC -O0 -fPIC)
target_precompile_headers(test_support PRIVATE ${standard_headers} <fmt/core.h> <gmock/gmock.h>)

file(GLOB_RECURSE tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(TRANSFORM tests REPLACE "/.*" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
foreach(folder ${folders})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  falconet_unity_by_folder(sources)
  add_executable(test_${folder} ${sources})
  target_link_libraries(test_${folder} PRIVATE test_support GTest::gtest_main)
  target_precompile_headers(test_${folder} REUSE_FROM test_support)
  add_test(NAME ${folder} COMMAND test_${folder} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

if(TARGET falconet_vulkan AND TARGET falconet_opencl)
  find_library(FALCONET_vulkan_LIBRARY vulkan REQUIRED)
  find_library(FALCONET_OpenCL_LIBRARY OpenCL REQUIRED)
  # They are preloaded, so they must export their functions, and load the libraries that they stand
  # before.
  foreach(name faults shared_memory)
    add_library(gpu_${name} MODULE EXCLUDE_FROM_ALL gpu/${name}.cpp)
    set_target_properties(gpu_${name} PROPERTIES CXX_VISIBILITY_PRESET default)
    target_link_libraries(gpu_${name} PRIVATE
      -Wl,--no-as-needed ${FALCONET_vulkan_LIBRARY} ${FALCONET_OpenCL_LIBRARY})
  endforeach()
endif()

# The first process of a virtual machine, which has dma-bufs.
add_executable(dma_buf_guest EXCLUDE_FROM_ALL buffers/dma_buf_guest.c)
target_compile_definitions(dma_buf_guest PRIVATE _GNU_SOURCE)
target_link_libraries(dma_buf_guest PRIVATE falconet)

add_subdirectory(fuzz)
add_subdirectory(plugins)
if(TARGET falconet_avx2)
  add_subdirectory(vnni)
endif()
