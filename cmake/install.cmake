# What `cmake --install` gives. Every path in it is relative, so the prefix can be moved.
set(exports ${PROJECT_BINARY_DIR}/exports.map)
configure_file(${CMAKE_CURRENT_LIST_DIR}/exports.map.in ${exports} @ONLY)
target_link_options(falconet PRIVATE LINKER:--version-script=${exports})
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")  # clang links a sanitizer into programs alone.
  target_link_options(falconet PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(falconet PROPERTIES LINK_DEPENDS ${exports})

get_property(drivers GLOBAL PROPERTY falconet_drivers)
if(SKBUILD)
  include(${CMAKE_CURRENT_LIST_DIR}/wheel.cmake)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS falconet EXPORT falconet INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS ${drivers} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(TARGETS falconet_delegate LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
# In a folder of its own, it replaces TensorFlow's library only for the programs that ask for that.
install(TARGETS falconet_tflite_c LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/falconet)
install(DIRECTORY include/falconet TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

if(TARGET falconet_cli)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(falconet_cli PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
  install(TARGETS falconet_cli)
endif()

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/falconet)
install(EXPORT falconet NAMESPACE falconet:: FILE falconetConfig.cmake DESTINATION ${config_folder})
write_basic_package_version_file(falconetConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/falconetConfigVersion.cmake DESTINATION ${config_folder})

file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH prefix_to_lib ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH prefix_to_include ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/falconet.pc.in falconet.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/falconet.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
