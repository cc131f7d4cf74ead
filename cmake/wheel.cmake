# The binaries in a wheel. They lie within the package, and find one another by relative paths.

# A wheel can't hold links, so the library's one file has the name that programs ask for.
set_property(TARGET falconet PROPERTY VERSION)
install(TARGETS falconet ${drivers} LIBRARY DESTINATION falconet/lib NAMELINK_SKIP)
install(TARGETS falconet_delegate falconet_tflite_c LIBRARY DESTINATION falconet/lib)

set_target_properties(falconet_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
install(TARGETS falconet_core LIBRARY DESTINATION falconet)

if(TARGET falconet_cli)
  # The command's libraries travel with it, as does what they need beyond the libraries on every
  # Linux. RPATH, unlike the newer RUNPATH, also serves the search for those.
  set_target_properties(falconet_cli PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
  target_link_options(falconet_cli PRIVATE LINKER:--disable-new-dtags)
  install(TARGETS falconet_cli RUNTIME_DEPENDENCY_SET bundled RUNTIME DESTINATION falconet/bin)
  install(RUNTIME_DEPENDENCY_SET bundled
          PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|z|falconet)\\.so"
          LIBRARY DESTINATION falconet/lib)
  install(FILES python/_falconet_command.py DESTINATION .)
endif()

# The licences of what is compiled in or bundled, as Debian and its relatives keep them. A runtime
# package's name holds a version, and the notices only point to the text of the Apache licence.
set(packages libfmt-dev libflatbuffers-dev libprotozero-dev libhwy-dev libxxhash-dev
    nlohmann-json3-dev)
if(TARGET falconet_vulkan)
  list(APPEND packages glslang-dev spirv-tools)
endif()
if(TARGET falconet_cli)
  list(APPEND packages libcli11-dev libzip[0-9]* libbz2-[0-9]* libssl[0-9]*
       libjpeg*turbo*-dev libpng-dev libwebp-dev libfreetype-dev libfontconfig-dev libbrotli[0-9]*
       libexpat[0-9])
endif()
foreach(package ${packages})
  file(GLOB notices /usr/share/doc/${package}/copyright)
  if(NOT notices)
    message(WARNING "No licence was found for ${package}: add it before you distribute this wheel.")
  endif()
  foreach(notice ${notices})
    get_filename_component(name ${notice} DIRECTORY)
    get_filename_component(name ${name} NAME)
    file(REAL_PATH ${notice} notice)
    install(FILES ${notice} DESTINATION falconet/licences RENAME ${name}.txt)
  endforeach()
endforeach()
install(FILES /usr/share/common-licenses/Apache-2.0 DESTINATION falconet/licences OPTIONAL)
file(GLOB notices ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE)
install(FILES ${notices} DESTINATION falconet/licences RENAME nanobind.txt)
