# The plug-in that these tests load. It takes the public headers and nothing else.
add_library(falconet_backend_mock MODULE mock.cpp arithmetic.cpp)
target_include_directories(falconet_backend_mock PRIVATE ${PROJECT_SOURCE_DIR}/include)
set_target_properties(falconet_backend_mock PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                      ${CMAKE_CURRENT_BINARY_DIR})
