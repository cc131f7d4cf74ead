# Builds zlib as a static library. Its own project always builds a shared one too, which a static
# toolchain can't link.
cmake_minimum_required(VERSION 3.22)
project(zlib C)

file(GLOB sources ${SOURCE}/*.c)
add_library(z STATIC ${sources})
target_compile_definitions(z PRIVATE HAVE_UNISTD_H _FILE_OFFSET_BITS=64)
install(TARGETS z DESTINATION lib)
install(FILES ${SOURCE}/zlib.h ${SOURCE}/zconf.h DESTINATION include)
