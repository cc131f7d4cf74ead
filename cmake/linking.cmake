# What differs between the linkers of Linux and Android (ELF), macOS and Windows.
set(is_elf OFF)
set(origin $ORIGIN)
set(drop_unused_code -Wl,--gc-sections)
# The weight cache on disk tells builds apart by this hash. Apple's linker always records one.
set(record_build_id -Wl,--build-id)
# These give the main thread 8 MB on Windows, and every thread that much under musl.
set(large_stack -Wl,-z,stack-size=8388608)
if(APPLE)
  set(origin @loader_path)
  set(drop_unused_code -Wl,-dead_strip)
  set(record_build_id "")
  set(large_stack "")
elseif(WIN32)
  set(large_stack -Wl,--stack,8388608)
  # MinGW would put "lib" before a DLL's name.
  set(CMAKE_SHARED_LIBRARY_PREFIX "")
  set(CMAKE_SHARED_MODULE_PREFIX "")
else()
  set(is_elf ON)
endif()
if(APPLE AND NOT CMAKE_HOST_APPLE)
  # CMake asks the host whether macOS has run-time search paths, and needs Apple's tools to change
  # them as it installs.
  foreach(kind EXECUTABLE SHARED_LIBRARY SHARED_MODULE)
    set(CMAKE_${kind}_RUNTIME_C_FLAG -Wl,-rpath,)
    set(CMAKE_${kind}_RUNTIME_CXX_FLAG -Wl,-rpath,)
  endforeach()
  set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
  set(CMAKE_BUILD_WITH_INSTALL_NAME_DIR ON)
endif()
if(ANDROID)
  if(ANDROID_STL STREQUAL "c++_static" AND (BUILD_SHARED_LIBS OR FALCONET_GPU))
    message(FATAL_ERROR "Exceptions pass between Falconet's libraries, so they must share one C++ "
                        "runtime. Configure a new build folder with -DANDROID_STL=c++_shared.")
  endif()
  # Newer devices have pages of 16 KB, and the NDK provides for them by itself only since r28.
  add_link_options(LINKER:-z,max-page-size=16384)
endif()

# The parts that a build leaves out are compiled, but nothing calls them, so the linker drops them.
# It does the same for all that a program doesn't use of the static library.
add_compile_options(-ffunction-sections -fdata-sections)
add_link_options(${drop_unused_code})

# A 32-bit program could otherwise neither open nor examine a file of 2 GB or more.
if(CMAKE_SIZEOF_VOID_P EQUAL 4)
  add_compile_definitions(_FILE_OFFSET_BITS=64)
endif()

# The libraries that a C++ compiler links and a C compiler doesn't.
set(cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER cxx_runtime INCLUDE REGEX "^((std)?c\\+\\+(abi)?|m)$")
list(REMOVE_DUPLICATES cxx_runtime)

# Visibility hides our own symbols on every system. In ELF, it takes the version script `exports` to
# hide the standard library's templates and any static library too.
function(falconet_restrict_exports target exports)
  if(NOT is_elf)
    return()
  endif()
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports})
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${exports})
  if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")  # clang links a sanitizer into programs alone.
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()

# Gives a target src/platform, which the static library holds but the shared one doesn't export.
function(falconet_link_platform target)
  if(BUILD_SHARED_LIBS)
    target_link_libraries(${target} PRIVATE falconet_platform)
  else()
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  endif()
endfunction()
