cmake_minimum_required(VERSION 3.22)
project(falconet VERSION 0.2.0 LANGUAGES C CXX
        DESCRIPTION "A fast runtime for TFLite and ONNX models")

option(FALCONET_CLI "Build the falconet command" ${PROJECT_IS_TOP_LEVEL})
option(FALCONET_PYTHON "Build the Python module" OFF)
option(FALCONET_TESTS "Build the tests" OFF)
option(FALCONET_ONNX "Open .onnx files" ON)
option(FALCONET_TFLITE "Open .tflite files, and build the libraries for LiteRT's users" ON)
option(FALCONET_ARMNN "Open .armnn files" ON)
option(FALCONET_GPU "Build the GPU backend, with its Vulkan and OpenCL modules" ON)
option(FALCONET_REQUIRE_GPU "Stop, rather than warn, if a GPU module can't be built" OFF)
option(FALCONET_PLUGINS "Load backends from plug-ins" ON)
option(FALCONET_TRAINING "Build training, the quantiser, and the saving of models" ON)
option(FALCONET_UNITY "Compile each folder as one translation unit" ON)
set(FALCONET_DEPENDENCIES auto CACHE STRING
    "system: use installed ones. pinned: fetch pinned releases. auto: fetch those not installed")
set(FALCONET_DOWNLOADS "$ENV{FALCONET_DOWNLOADS}" CACHE PATH
    "A folder with copies of the pinned releases, which are then not downloaded")

if(NOT FALCONET_DEPENDENCIES MATCHES "^(auto|system|pinned)$")
  message(FATAL_ERROR "FALCONET_DEPENDENCIES must be auto, system or pinned.")
endif()
if(NOT FALCONET_TRAINING AND (FALCONET_CLI OR FALCONET_PYTHON OR FALCONET_TESTS))
  message(FATAL_ERROR "The command, the Python module and the tests need FALCONET_TRAINING. To "
                      "build the library alone, add -DFALCONET_CLI=OFF.")
endif()
if(MSVC OR (WIN32 AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU"))
  message(FATAL_ERROR "On Windows, build Falconet with clang for MinGW, such as llvm-mingw or zig. "
                      "MSVC can't compile its kernels, and g++ misaligns the stack for them. A "
                      "program that either compiles can still use the DLL's C API.")
endif()

# Unlike most projects, Falconet is a shared library unless BUILD_SHARED_LIBS is set to OFF.
if(NOT DEFINED BUILD_SHARED_LIBS)
  set(BUILD_SHARED_LIBS ON)
endif()
if(NOT PROJECT_IS_TOP_LEVEL)
  # The including project's folders could hold files with the same names as Falconet's.
  set_property(DIRECTORY PROPERTY INCLUDE_DIRECTORIES "")
elseif(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
# A project that includes this one may have chosen these, so as to have the DLLs beside its programs.
if(NOT CMAKE_RUNTIME_OUTPUT_DIRECTORY)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()
if(WIN32)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
elseif(NOT CMAKE_LIBRARY_OUTPUT_DIRECTORY)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()
if(NOT CMAKE_ARCHIVE_OUTPUT_DIRECTORY)
  set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

# -O3 gains nothing in the code that plans a model, and makes it larger. The code that runs in every
# step asks for it in src/CMakeLists.txt.
set(FALCONET_OPTIMISATION -O2 CACHE STRING "The optimisation flag of a release build")
set(CMAKE_CXX_FLAGS_RELEASE "${FALCONET_OPTIMISATION} -DNDEBUG")
# Within a project that names no build type, Falconet is optimised all the same. Giving it a type of
# its own would make that project's `cmake --install` skip a part of Falconet's CMake package.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  string(APPEND CMAKE_CXX_FLAGS " ${CMAKE_CXX_FLAGS_RELEASE}")
endif()
# Contraction would make 8-bit results differ between instruction sets.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
# g++ takes a file that a unity build includes for a header, and warns of its file-local types.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)

# Parsing these is half the time of compiling most files, so each large target precompiles them.
set(standard_headers <algorithm> <array> <cmath> <cstring> <filesystem> <functional> <map> <memory>
    <mutex> <numeric> <optional> <span> <string> <unordered_map> <variant> <vector>)

include(cmake/linking.cmake)
include(cmake/unity.cmake)
include(cmake/dependencies/all.cmake)
add_subdirectory(src)
if(BUILD_SHARED_LIBS AND FALCONET_TFLITE)
  add_subdirectory(interop)
endif()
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
include(cmake/summary.cmake)
