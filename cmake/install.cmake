# What `cmake --install` gives. Every path in it is relative, so the prefix can be moved.
get_property(drivers GLOBAL PROPERTY falconet_drivers)

# Installs the licences of the pinned releases that are compiled in.
function(falconet_install_licences folder)
  get_property(names GLOBAL PROPERTY falconet_pinned)
  foreach(name ${names})
    get_property(licence GLOBAL PROPERTY falconet_licence_of_${name})
    install(FILES ${licence} DESTINATION ${folder} RENAME ${name}.txt)
  endforeach()
endfunction()

if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  include(${CMAKE_CURRENT_LIST_DIR}/wheel.cmake)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS falconet falconet_c EXPORT falconet INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
# The modules lie beside the binary that holds the library's code.
set(module_folder ${CMAKE_INSTALL_LIBDIR})
if(WIN32 OR NOT BUILD_SHARED_LIBS)
  set(module_folder ${CMAKE_INSTALL_BINDIR})
endif()
install(TARGETS ${drivers} LIBRARY DESTINATION ${module_folder})
if(TARGET falconet_interop)
  install(TARGETS falconet_delegate)
  # In a folder of its own, it replaces TensorFlow's library only for the programs that ask for that.
  install(TARGETS falconet_tflite_c LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/falconet
          ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/falconet
          RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR}/falconet)
endif()
install(DIRECTORY include/falconet TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
falconet_install_licences(${CMAKE_INSTALL_DOCDIR}/licences)

if(TARGET falconet_cli)
  if(BUILD_SHARED_LIBS)
    file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    set_target_properties(falconet_cli PROPERTIES INSTALL_RPATH ${origin}/${bin_to_lib})
  endif()
  set_target_properties(falconet_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS falconet_cli)
endif()

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/falconet)
install(EXPORT falconet NAMESPACE falconet:: FILE falconetTargets.cmake DESTINATION ${config_folder})
configure_file(${CMAKE_CURRENT_LIST_DIR}/falconetConfig.cmake.in falconetConfig.cmake @ONLY)
write_basic_package_version_file(falconetConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/falconetConfig.cmake
              ${PROJECT_BINARY_DIR}/falconetConfigVersion.cmake DESTINATION ${config_folder})

file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH prefix_to_lib ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH prefix_to_include ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
if(NOT BUILD_SHARED_LIBS)
  set(static_libs ${cxx_runtime} ${CMAKE_DL_LIBS})
  if(NOT FALCONET_HAS_INLINE_ATOMICS)
    list(APPEND static_libs atomic)
  endif()
  list(TRANSFORM static_libs PREPEND -l)
  string(JOIN " " static_libs "" ${static_libs} ${CMAKE_THREAD_LIBS_INIT}
         ${drop_unused_code} ${record_build_id})
  set(static_cflags " -DFALCONET_STATIC")
endif()
configure_file(${CMAKE_CURRENT_LIST_DIR}/falconet.pc.in falconet.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/falconet.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
