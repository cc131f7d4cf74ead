# Every call to the operating system. The headers here are portable, and each system has a folder of
# sources. The library doesn't export this code, so the command and the Python module link it too.
file(GLOB platform_sources CONFIGURE_DEPENDS *.cpp linux/*.cpp)
falconet_unity_unit(platform_units src_platform ${platform_sources})
add_library(falconet_platform OBJECT ${platform_units})
target_include_directories(falconet_platform PRIVATE . PUBLIC ..)
target_link_libraries(falconet_platform PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
