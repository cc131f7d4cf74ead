# Most of the time of compiling a small file goes on the headers that it includes, and on the
# templates that it instantiates. So the files of a folder are compiled as one translation unit, and
# no two of them may define the same file-local name.
#
# CMake's own unity builds name their sources by absolute paths, which would keep ccache from
# serving a second checkout.

# Writes the unit `name`, which includes the other arguments, and appends its path to the list named
# `result`. Sources are named relative to the current source folder, which must be on the include
# path. With FALCONET_UNITY off, it appends the sources themselves.
function(falconet_unity_unit result name)
  if(NOT FALCONET_UNITY)
    set(${result} ${${result}} ${ARGN} PARENT_SCOPE)
    return()
  endif()
  set(unit_text "")
  foreach(source ${ARGN})
    file(RELATIVE_PATH source ${CMAKE_CURRENT_SOURCE_DIR} ${source})
    string(APPEND unit_text "#include \"${source}\"\n")
  endforeach()
  set(unit ${CMAKE_CURRENT_BINARY_DIR}/unity/${name}.cpp)
  file(CONFIGURE OUTPUT ${unit} CONTENT "${unit_text}")
  set(${result} ${${result}} ${unit} PARENT_SCOPE)
endfunction()

# Replaces the sources in the list named `list` by one unit for each of their folders.
function(falconet_unity_by_folder list)
  foreach(source ${${list}})
    get_filename_component(folder ${source} DIRECTORY)
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
    string(MAKE_C_IDENTIFIER ${folder} folder)
    list(APPEND unit_names ${folder})
    list(APPEND sources_of_${folder} ${source})
  endforeach()
  list(REMOVE_DUPLICATES unit_names)
  foreach(name ${unit_names})
    falconet_unity_unit(units_made ${name} ${sources_of_${name}})
  endforeach()
  set(${list} ${units_made} PARENT_SCOPE)
endfunction()
