cmake_minimum_required(VERSION 3.22)
project(classify CXX)

find_package(falconet REQUIRED)
add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE falconet::falconet)
add_executable(generate generate.cpp)
target_link_libraries(generate PRIVATE falconet::falconet)
