# Finds a dependency: through its CMake package, or else by the names of its files, or else as a
# pinned release.
include(${CMAKE_CURRENT_LIST_DIR}/pinned.cmake)

# These three read the arguments of falconet_dependency. If they succeed they set `includes`, and
# also `libraries` if the dependency has any.

function(falconet_find_by_package)
  # A project that includes Falconet may have the target already.
  list(GET arg_TARGETS 0 target)
  if(NOT TARGET ${target})
    foreach(package ${arg_HELPER_PACKAGES})
      find_package(${package} CONFIG QUIET)
    endforeach()
    find_package(${arg_PACKAGE} CONFIG QUIET NAMES ${arg_PACKAGE} ${arg_OTHER_NAMES})
    if(NOT TARGET ${target})
      return()
    endif()
  endif()
  # Asking find_package for the version would refuse a later major one.
  if(${arg_PACKAGE}_VERSION AND ${arg_PACKAGE}_VERSION VERSION_LESS "${arg_MINIMUM}")
    set(outdated_version ${${arg_PACKAGE}_VERSION} PARENT_SCOPE)
    return()
  endif()
  set(includes $<TARGET_PROPERTY:${target},INTERFACE_INCLUDE_DIRECTORIES> PARENT_SCOPE)
  if(arg_LIBRARIES)
    set(libraries ${arg_TARGETS} PARENT_SCOPE)
  endif()
endfunction()

function(falconet_find_by_name name)
  find_path(FALCONET_${name}_INCLUDE ${arg_HEADER} PATH_SUFFIXES ${arg_SUBFOLDER})
  set(found "")
  foreach(library ${arg_LIBRARIES} ${arg_OPTIONAL_LIBRARIES})
    find_library(FALCONET_${library}_LIBRARY ${library})
    if(FALCONET_${library}_LIBRARY)
      list(APPEND found ${FALCONET_${library}_LIBRARY})
    elseif(library IN_LIST arg_LIBRARIES)
      return()
    endif()
  endforeach()
  set(folders ${FALCONET_${name}_INCLUDE})
  if(arg_CONFIG_HEADER)
    find_path(FALCONET_${name}_CONFIG_INCLUDE ${arg_CONFIG_HEADER})
    list(APPEND folders ${FALCONET_${name}_CONFIG_INCLUDE})
  endif()
  if(NOT folders MATCHES "-NOTFOUND")
    set(includes ${folders} PARENT_SCOPE)
    set(libraries ${found} PARENT_SCOPE)
  endif()
endfunction()

function(falconet_find_pinned name)
  set(failure "")
  falconet_fetch_release(${name})
  if(failure)
    set(failure "${failure}" PARENT_SCOPE)
    return()
  endif()
  set_property(GLOBAL PROPERTY falconet_licence_of_${name} ${licence})
  set_property(GLOBAL APPEND PROPERTY falconet_pinned ${name})
  if(NOT arg_LIBRARIES)
    if(EXISTS ${source}/${arg_HEADER})
      set(includes ${source} PARENT_SCOPE)
    else()
      set(includes ${source}/include PARENT_SCOPE)
    endif()
    return()
  endif()

  set(prefix ${PROJECT_BINARY_DIR}/dependencies/${name}/install)
  if(arg_PROJECT)
    falconet_build_release(${name} ${arg_PROJECT} ${prefix} -DSOURCE=${source})
  else()
    falconet_build_release(${name} ${source} ${prefix} ${arg_OPTIONS})
  endif()
  set(found "")
  foreach(library ${arg_LIBRARIES} ${arg_OPTIONAL_LIBRARIES})
    file(GLOB archive ${prefix}/lib/lib${library}.a)
    list(APPEND found ${archive})
  endforeach()
  set(includes ${prefix}/include/${arg_SUBFOLDER} PARENT_SCOPE)
  set(libraries ${found} PARENT_SCOPE)
endfunction()

# Defines the target falconet_uses_NAME, and the variables NAME_includes and NAME_libraries. If the
# dependency can't be had, it appends a sentence that says why to the variable `missing` instead.
#
#   DEBIAN      the Debian packages that hold it
#   HEADER      one of its headers, which may lie in SUBFOLDER of an include folder, and a
#               CONFIG_HEADER, which Debian keeps in a folder for each processor
#   PACKAGE     its CMake package, with OTHER_NAMES for it, the TARGETS that it defines, and the
#               HELPER_PACKAGES that it needs but doesn't look for. It must be of the MINIMUM
#               version or later
#   LIBRARIES   its libraries, and OPTIONAL_LIBRARIES those that only some releases have. Without
#               any, only its headers are used
#   OPTIONS     the options for building its pinned release, or PROJECT, a folder that builds it
function(falconet_dependency name)
  cmake_parse_arguments(PARSE_ARGV 1 arg ""
                        "DEBIAN;HEADER;CONFIG_HEADER;SUBFOLDER;PACKAGE;MINIMUM;PROJECT"
                        "OTHER_NAMES;TARGETS;HELPER_PACKAGES;LIBRARIES;OPTIONAL_LIBRARIES;OPTIONS")
  set(includes "")
  set(libraries "")
  set(failure "FALCONET_DEPENDENCIES=system forbids fetching it")
  set(absence "")
  set(outdated_version "")
  if(NOT FALCONET_DEPENDENCIES STREQUAL "pinned")
    set(absence "it isn't installed (Debian has it in ${arg_DEBIAN}), and ")
    if(arg_PACKAGE)
      falconet_find_by_package()
    endif()
    if(outdated_version)
      set(absence "the installed ${outdated_version} is older than ${arg_MINIMUM}, and ")
    elseif(NOT includes)
      falconet_find_by_name(${name})
    endif()
  endif()
  if(NOT includes AND NOT FALCONET_DEPENDENCIES STREQUAL "system")
    falconet_find_pinned(${name})
  endif()
  if(NOT includes)
    set(missing "${missing}\n  ${name} is missing: ${absence}${failure}." PARENT_SCOPE)
    return()
  endif()

  add_library(falconet_uses_${name} INTERFACE)
  target_include_directories(falconet_uses_${name} SYSTEM INTERFACE ${includes})
  target_link_libraries(falconet_uses_${name} INTERFACE ${libraries})
  set(${name}_includes ${includes} PARENT_SCOPE)
  set(${name}_libraries ${libraries} PARENT_SCOPE)
endfunction()
