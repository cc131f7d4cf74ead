# The binaries in a wheel. They lie within the package, and find one another by relative paths.

# A wheel can't hold links, so the library's one file has the name that programs ask for.
set_property(TARGET falconet PROPERTY VERSION)
install(TARGETS falconet LIBRARY DESTINATION falconet/lib NAMELINK_SKIP)

set_target_properties(falconet_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
install(TARGETS falconet_core LIBRARY DESTINATION falconet)

if(TARGET falconet_cli)
  # The command's libzip travels with it, as does what that needs beyond the libraries on every
  # Linux. RPATH, unlike the newer RUNPATH, also serves the search for those.
  set_target_properties(falconet_cli PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
  target_link_options(falconet_cli PRIVATE LINKER:--disable-new-dtags)
  install(TARGETS falconet_cli RUNTIME_DEPENDENCY_SET bundled RUNTIME DESTINATION falconet/bin)
  install(RUNTIME_DEPENDENCY_SET bundled
          PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|z|falconet)\\.so"
          LIBRARY DESTINATION falconet/lib)
  install(FILES python/_falconet_command.py DESTINATION .)
endif()
