# The binaries in a wheel. They lie within the package, and find one another by relative paths.
# With FALCONET_DEPENDENCIES=pinned, as for `make wheels`, they need only what every Linux has.
if(NOT BUILD_SHARED_LIBS)
  message(FATAL_ERROR "A wheel holds the shared library, so BUILD_SHARED_LIBS can't be OFF.")
endif()

# A wheel can't hold links, so the library's one file has the name that programs ask for.
set_property(TARGET falconet PROPERTY VERSION)
install(TARGETS falconet ${drivers} LIBRARY DESTINATION falconet/lib NAMELINK_SKIP)
if(TARGET falconet_interop)
  install(TARGETS falconet_delegate falconet_tflite_c LIBRARY DESTINATION falconet/lib)
endif()

set_target_properties(falconet_core PROPERTIES INSTALL_RPATH ${origin}/lib)
install(TARGETS falconet_core LIBRARY DESTINATION falconet)

if(TARGET falconet_cli)
  set_target_properties(falconet_cli PROPERTIES INSTALL_RPATH ${origin}/../lib
                        INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS falconet_cli RUNTIME DESTINATION falconet/bin)
endif()
install(FILES python/_falconet_command.py DESTINATION .)

falconet_install_licences(falconet/licences)
file(GLOB notices ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE)
install(FILES ${notices} DESTINATION falconet/licences RENAME nanobind.txt)
