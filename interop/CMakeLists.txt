# The libraries through which LiteRT's users reach Falconet. Each links the shared library, and
# exports only the C functions that the exports.map in its folder names.

function(falconet_add_interop_library target folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  falconet_unity_by_folder(sources)
  add_library(${target} SHARED ${sources})
  target_include_directories(${target} PRIVATE . ../src)
  target_link_libraries(${target} PRIVATE falconet falconet_uses_flatbuffers)
  falconet_restrict_exports(${target} ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/exports.map)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH ${origin})
endfunction()

falconet_add_interop_library(falconet_delegate delegate)

falconet_add_interop_library(falconet_tflite_c c_api)
set_target_properties(falconet_tflite_c PROPERTIES OUTPUT_NAME tensorflowlite_c)
# It is installed in a folder below Falconet's library.
set_property(TARGET falconet_tflite_c APPEND PROPERTY INSTALL_RPATH ${origin}/..)
# Its functions call one another, and TensorFlow's library may be in the same process.
if(is_elf)
  target_link_options(falconet_tflite_c PRIVATE LINKER:-Bsymbolic)
endif()

add_custom_target(falconet_interop)
add_dependencies(falconet_interop falconet_delegate falconet_tflite_c)
