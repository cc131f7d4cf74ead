cmake_minimum_required(VERSION 3.22)
project(falconet VERSION 0.2.0 LANGUAGES C CXX
        DESCRIPTION "A fast runtime for TFLite and ONNX models")

option(FALCONET_CLI "Build the falconet command" ON)
option(FALCONET_GPU "Build the Vulkan and OpenCL modules, where their libraries are found" ON)
option(FALCONET_TESTS "Build the tests" OFF)
option(FALCONET_PYTHON "Build the Python module" OFF)
option(FALCONET_UNITY "Compile each folder as one translation unit" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# -O3 gains nothing in the code that plans a model, and makes it larger. The code that runs in every
# step asks for it in src/CMakeLists.txt.
set(FALCONET_OPTIMISATION -O2 CACHE STRING "The optimisation flag of a release build")
set(CMAKE_CXX_FLAGS_RELEASE "${FALCONET_OPTIMISATION} -DNDEBUG")
# Contraction would make 8-bit results differ between instruction sets.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
# g++ takes a file that a unity build includes for a header, and warns of its file-local types.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)

# Parsing these is half the time of compiling most files, so each large target precompiles them.
set(standard_headers <algorithm> <array> <cmath> <cstring> <filesystem> <functional> <map> <memory>
    <mutex> <numeric> <optional> <span> <string> <unordered_map> <variant> <vector>)

include(cmake/headers.cmake)
include(cmake/unity.cmake)
add_subdirectory(src)
add_subdirectory(interop)
if(FALCONET_CLI)
  add_subdirectory(cli)
endif()
if(FALCONET_PYTHON)
  add_subdirectory(python)
endif()
if(FALCONET_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
include(cmake/install.cmake)
