# The library's dependencies are all used as headers, so it links only the C++ runtime.
find_package(Threads REQUIRED)
falconet_find_headers(dependency_includes fmt/core.h flatbuffers/flatbuffers.h
                      protozero/pbf_reader.hpp hwy/highway.h nlohmann/json.hpp xxhash.h)

add_library(falconet_internal INTERFACE)
target_include_directories(falconet_internal INTERFACE . ../include)
target_include_directories(falconet_internal SYSTEM INTERFACE ${dependency_includes})
# A debug build is the exception: it has Highway's assertions, which call into its library.
set(system_libraries Threads::Threads ${CMAKE_DL_LIBS} $<$<CONFIG:Debug>:hwy>)
target_link_libraries(falconet_internal INTERFACE ${system_libraries})

add_subdirectory(platform)
set(objects $<TARGET_OBJECTS:falconet_platform>)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/src/platform/")
list(FILTER sources EXCLUDE REGEX "/backends/(cpu|gpu/vulkan|gpu/opencl)/")

# These need flags of their own, so they stay out of the unity build. text.cpp compiles {fmt}'s
# engine, which it must ask for before the header is read, and the JSON parser gains nothing by -O3.
list(FILTER sources EXCLUDE REGEX "/(runtime/version|base/cache_folder|base/settings_file|base/text).cpp$")
set_source_files_properties(runtime/version.cpp base/cache_folder.cpp PROPERTIES
                            COMPILE_DEFINITIONS FALCONET_VERSION="${PROJECT_VERSION}")
set_source_files_properties(base/text.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

# Two libraries, as a precompiled header serves one level of optimisation.
set(hot "/src/(base|backends/reference|vision/results)/|/src/ops/scalar/")
set(hot_sources ${sources})
list(FILTER hot_sources INCLUDE REGEX ${hot})
list(FILTER sources EXCLUDE REGEX ${hot})
falconet_unity_by_folder(hot_sources)

falconet_unity_by_folder(sources)
add_library(falconet_hot OBJECT ${hot_sources})
add_library(falconet_cold OBJECT ${sources} base/cache_folder.cpp base/settings_file.cpp
                          base/text.cpp runtime/version.cpp)
target_compile_options(falconet_hot PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O3>)
foreach(part falconet_hot falconet_cold)
  target_link_libraries(${part} PRIVATE falconet_internal)
  target_precompile_headers(${part} PRIVATE ${standard_headers} <fmt/core.h>)
  list(APPEND objects $<TARGET_OBJECTS:${part}>)
endforeach()
include(backends/cpu/cpu.cmake)
include(backends/gpu/gpu.cmake)

add_library(falconet SHARED ${objects})
add_library(falconet::falconet ALIAS falconet)
target_include_directories(falconet PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(falconet PUBLIC cxx_std_20)
target_link_libraries(falconet PRIVATE ${system_libraries})
set_target_properties(falconet PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
# The pool's workers run its code until the process ends, so dlclose must leave it mapped.
target_link_options(falconet PRIVATE LINKER:-z,nodelete)
# The weight cache on disk tells builds apart by this.
target_link_options(falconet PRIVATE LINKER:--build-id)
# It finds the drivers' modules beside itself.
set_target_properties(falconet PROPERTIES INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
if(drivers)
  add_dependencies(falconet ${drivers})
endif()

# The same code with its internals in reach, for tests and benchmarks.
add_library(falconet_static STATIC EXCLUDE_FROM_ALL ${objects})
target_link_libraries(falconet_static PUBLIC falconet_internal)
target_link_options(falconet_static INTERFACE LINKER:-rpath,${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
