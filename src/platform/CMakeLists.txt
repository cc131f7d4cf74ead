# Every call to the operating system. The headers here are portable, and so are the sources beside
# them. Each system adds the sources of its own folders, which define the rest, and what `internal`
# declares. The library doesn't export this code, so the command and the Python module link it too.
if(WIN32)
  set(system_sources windows/*.cpp)
elseif(APPLE)
  set(system_sources posix/*.cpp macos/*.cpp)
elseif(CMAKE_SYSTEM_NAME MATCHES "^(Linux|Android)$")
  set(system_sources posix/*.cpp linux/*.cpp)
else()
  message(FATAL_ERROR "Falconet runs on Linux, Android, macOS and Windows. For ${CMAKE_SYSTEM_NAME}, "
                      "add a folder to src/platform.")
endif()
file(GLOB platform_sources CONFIGURE_DEPENDS *.cpp ${system_sources})
falconet_unity_unit(platform_units src_platform ${platform_sources})
add_library(falconet_platform OBJECT ${platform_units})
target_include_directories(falconet_platform PRIVATE . PUBLIC ..)
target_link_libraries(falconet_platform PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
if(WIN32)
  target_compile_definitions(falconet_platform PRIVATE NOMINMAX WIN32_LEAN_AND_MEAN)
endif()

# On some processors, such as RISC-V with g++ 12, atomics of one byte or of eight call into a library.
include(CheckCXXSourceCompiles)
check_cxx_source_compiles("#include <atomic>
  std::atomic<bool> flag; std::atomic<long long> count;
  int main() { return flag.exchange(true) + ++count; }" FALCONET_HAS_INLINE_ATOMICS)
if(NOT FALCONET_HAS_INLINE_ATOMICS)
  target_link_libraries(falconet_platform PUBLIC atomic)
endif()
