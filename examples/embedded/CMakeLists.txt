# A C++17 product that builds Falconet within its own project, with only the parts that it needs.
cmake_minimum_required(VERSION 3.22)
project(embedded C CXX)

set(BUILD_SHARED_LIBS OFF)
set(FALCONET_TFLITE OFF)
set(FALCONET_ARMNN OFF)
set(FALCONET_GPU OFF)
set(FALCONET_PLUGINS OFF)
set(FALCONET_TRAINING OFF)
add_subdirectory(../.. falconet EXCLUDE_FROM_ALL)

set(CMAKE_CXX_STANDARD 17)
add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE falconet::c)
