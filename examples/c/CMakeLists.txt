cmake_minimum_required(VERSION 3.22)
project(classify C)

find_package(falconet REQUIRED)
add_executable(classify classify.c)
target_link_libraries(classify PRIVATE falconet::falconet)
