# The falconet command. It can reach only the public API.

# CLI11 and nlohmann/json are slow to compile, so only the folders `main` and `json` include them.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
falconet_unity_by_folder(sources)
add_executable(falconet_cli ${sources})
set_target_properties(falconet_cli PROPERTIES OUTPUT_NAME falconet)
target_include_directories(falconet_cli PRIVATE .)
target_link_libraries(falconet_cli PRIVATE falconet falconet_uses_cli11 falconet_uses_json
  falconet_uses_libzip falconet_uses_libjpeg falconet_uses_libpng falconet_uses_libwebp
  falconet_uses_freetype falconet_uses_zlib)
falconet_link_platform(falconet_cli)
# The command keeps paths as UTF-8 in narrow strings, which Windows allows only by this manifest.
if(WIN32)
  enable_language(RC)
  target_sources(falconet_cli PRIVATE ../src/platform/windows/utf8.rc)
endif()
# The deepest nesting that a model may have needs Linux's usual stack.
target_link_options(falconet_cli PRIVATE ${large_stack})
target_precompile_headers(falconet_cli PRIVATE ${standard_headers})

# The command carries the page of `profile --html` as a string.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS debug/profile_page.html)
file(READ debug/profile_page.html page)
file(CONFIGURE OUTPUT profile_page.inc CONTENT "R\"page(@page@)page\"" @ONLY)
target_include_directories(falconet_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
