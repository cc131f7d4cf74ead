# The kernels' text, which goes into the library, and a module for each driver that can be built.
file(GLOB kernel_files CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/kernels/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_files})
foreach(file ${kernel_files})
  get_filename_component(name ${file} NAME)
  file(READ ${file} contents)
  string(APPEND kernel_entries "      {\"${name}\", R\"kernel(${contents})kernel\"},\n")
endforeach()
string(SHA256 kernel_digest "${kernel_entries}")
configure_file(${CMAKE_CURRENT_LIST_DIR}/kernel_files.cpp.in kernel_files.cpp @ONLY)
target_sources(falconet_cold PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/kernel_files.cpp)

# The other arguments are the module's dependencies.
function(falconet_add_driver name)
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${name}/*.cpp)
  falconet_unity_by_folder(sources)
  if(APPLE)  # A MODULE would be a bundle, which zig can't link. A library is loaded just the same.
    add_library(falconet_${name} SHARED ${sources})
  else()
    add_library(falconet_${name} MODULE ${sources})
  endif()
  # The library loads it by one name, whatever postfix a project gives to its debug builds.
  set_target_properties(falconet_${name} PROPERTIES SUFFIX ${CMAKE_SHARED_LIBRARY_SUFFIX}
                        DEBUG_POSTFIX "" INSTALL_RPATH_USE_LINK_PATH ON)
  if(NOT BUILD_SHARED_LIBS)  # It is then looked for beside the program.
    set_target_properties(falconet_${name} PROPERTIES
                          LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  endif()
  target_include_directories(falconet_${name} PRIVATE . ../include)
  target_link_libraries(falconet_${name} PRIVATE ${ARGN} falconet_platform)
  # The static libraries within it must not stand in for a GPU driver's own copies.
  falconet_restrict_exports(falconet_${name} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  set_property(GLOBAL APPEND PROPERTY falconet_drivers falconet_${name})
endfunction()

if(FALCONET_GPU AND NOT opencl_missing)
  falconet_add_driver(opencl falconet_uses_opencl-headers)
endif()
if(FALCONET_GPU AND NOT vulkan_missing)
  falconet_add_driver(vulkan falconet_uses_vulkan-headers falconet_uses_glslang)
endif()
get_property(drivers GLOBAL PROPERTY falconet_drivers)
