cmake_minimum_required(VERSION 3.22)
project(operators C)

find_package(falconet REQUIRED)
add_library(operators MODULE operators.c)
target_link_libraries(operators PRIVATE falconet::falconet)
