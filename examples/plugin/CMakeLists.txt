cmake_minimum_required(VERSION 3.22)
project(example_plugin C)

find_package(falconet REQUIRED)
add_library(falconet_backend_example MODULE example.c)
# A plug-in uses Falconet's headers, but doesn't link to its library.
target_include_directories(falconet_backend_example PRIVATE
                           $<TARGET_PROPERTY:falconet::falconet,INTERFACE_INCLUDE_DIRECTORIES>)
# Falconet looks for libNAME.so, libNAME.dylib or NAME.dll.
set_target_properties(falconet_backend_example PROPERTIES SUFFIX ${CMAKE_SHARED_LIBRARY_SUFFIX})
if(WIN32)
  set_target_properties(falconet_backend_example PROPERTIES PREFIX "")
else()
  target_link_libraries(falconet_backend_example PRIVATE m)
endif()
