configure_file(base/parts.hpp.in generated/base/parts.hpp)

add_library(falconet_internal INTERFACE)
target_include_directories(falconet_internal INTERFACE . ../include
                           ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(falconet_internal INTERFACE Threads::Threads ${CMAKE_DL_LIBS}
  falconet_uses_fmt falconet_uses_flatbuffers falconet_uses_highway falconet_uses_json
  falconet_uses_protozero falconet_uses_xxhash)
target_compile_definitions(falconet_internal INTERFACE
                           $<IF:$<BOOL:${BUILD_SHARED_LIBS}>,FALCONET_EXPORTS,FALCONET_STATIC>)
# Highway's assertions call into its library, so only a debug build for the tests has them.
if(FALCONET_TESTS AND CMAKE_BUILD_TYPE STREQUAL "Debug")
  set(highway_library hwy)
  target_link_libraries(falconet_internal INTERFACE ${highway_library})
else()
  target_compile_definitions(falconet_internal INTERFACE HWY_IS_DEBUG_BUILD=0)
endif()

add_subdirectory(platform)
set(objects $<TARGET_OBJECTS:falconet_platform>)

# The paths are relative, so that no pattern matches a folder that the checkout lies in.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(FILTER sources EXCLUDE REGEX "^(platform|backends/(cpu|gpu/vulkan|gpu/opencl))/")
if(NOT FALCONET_TRAINING)
  list(FILTER sources EXCLUDE REGEX "^(train/|quantise/|runtime/files/|api/(c_save|save).cpp)")
endif()

# These need flags of their own, so they stay out of the unity build. text.cpp compiles {fmt}'s
# engine, which it must ask for before the header is read, and the JSON parser gains nothing by -O3.
set(lone_sources base/cache_folder.cpp base/settings_file.cpp base/text.cpp runtime/version.cpp)
list(REMOVE_ITEM sources ${lone_sources})
set_source_files_properties(runtime/version.cpp base/cache_folder.cpp PROPERTIES
                            COMPILE_DEFINITIONS FALCONET_VERSION="${PROJECT_VERSION}")
set_source_files_properties(base/text.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

# Two libraries, as a precompiled header serves one level of optimisation.
set(hot "^(base|backends/reference|vision/results|ops/scalar)/")
set(hot_sources ${sources})
list(FILTER hot_sources INCLUDE REGEX ${hot})
list(FILTER sources EXCLUDE REGEX ${hot})
foreach(list hot_sources sources)
  list(TRANSFORM ${list} PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
  falconet_unity_by_folder(${list})
endforeach()
add_library(falconet_hot OBJECT ${hot_sources})
add_library(falconet_cold OBJECT ${sources} ${lone_sources})
target_compile_options(falconet_hot PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O3>)
foreach(part falconet_hot falconet_cold)
  target_link_libraries(${part} PRIVATE falconet_internal)
  target_precompile_headers(${part} PRIVATE ${standard_headers} <fmt/core.h>)
  list(APPEND objects $<TARGET_OBJECTS:${part}>)
endforeach()
include(backends/cpu/cpu.cmake)
include(backends/gpu/gpu.cmake)

add_library(falconet ${objects})
add_library(falconet::falconet ALIAS falconet)
target_include_directories(falconet PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
# The C++ headers need C++20, which this target asks of its users. falconet::c asks nothing.
target_compile_features(falconet PUBLIC cxx_std_20)
add_library(falconet_c INTERFACE)
add_library(falconet::c ALIAS falconet_c)
set_target_properties(falconet_c PROPERTIES EXPORT_NAME c)
target_include_directories(falconet_c INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(falconet_c INTERFACE $<LINK_ONLY:falconet>)

get_target_property(system_libraries falconet_platform INTERFACE_LINK_LIBRARIES)
target_link_libraries(falconet PRIVATE ${system_libraries} ${highway_library})
if(BUILD_SHARED_LIBS)
  set_target_properties(falconet PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
  # It finds the drivers' modules beside itself.
  set_target_properties(falconet PROPERTIES INSTALL_RPATH ${origin} BUILD_WITH_INSTALL_RPATH ON)
  configure_file(../cmake/exports.map.in exports.map @ONLY)
  falconet_restrict_exports(falconet ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
  if(is_elf)
    # The pool's workers run its code until the process ends, so dlclose must leave it mapped.
    target_link_options(falconet PRIVATE LINKER:-z,nodelete)
  endif()
  target_link_options(falconet PRIVATE ${record_build_id})
else()
  foreach(target falconet falconet_c)
    target_compile_definitions(${target} INTERFACE FALCONET_STATIC)
  endforeach()
  target_link_options(falconet INTERFACE ${drop_unused_code} ${record_build_id})
  # A project in C doesn't link the C++ runtime by itself.
  target_link_libraries(falconet INTERFACE $<INSTALL_INTERFACE:${cxx_runtime}>)
endif()
if(drivers)
  add_dependencies(falconet ${drivers})
endif()

# The same code with its internals in reach, for tests and benchmarks.
add_library(falconet_unhidden STATIC EXCLUDE_FROM_ALL ${objects})
target_link_libraries(falconet_unhidden PUBLIC falconet_internal)
target_link_options(falconet_unhidden INTERFACE LINKER:-rpath,${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
