# The falconet command. It links the shared library, so it can reach only the public API.
falconet_find_headers(cli_includes CLI/CLI.hpp nlohmann/json.hpp zip.h zlib.h
                      jpeglib.h jconfig.h png.h webp/decode.h fontconfig/fontconfig.h
                      freetype2/ft2build.h)
list(APPEND cli_includes ${FALCONET_freetype2_INCLUDE}/freetype2)
foreach(name zip z jpeg png16 webp fontconfig freetype)
  find_library(FALCONET_${name}_LIBRARY ${name} REQUIRED)
  list(APPEND cli_libraries ${FALCONET_${name}_LIBRARY})
endforeach()

# CLI11 and nlohmann/json are slow to compile, so only the folders `main` and `json` include them.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
falconet_unity_by_folder(sources)
add_executable(falconet_cli ${sources})
set_target_properties(falconet_cli PROPERTIES OUTPUT_NAME falconet)
target_include_directories(falconet_cli PRIVATE .)
target_include_directories(falconet_cli SYSTEM PRIVATE ${cli_includes})
target_link_libraries(falconet_cli PRIVATE falconet falconet_platform ${cli_libraries})
target_precompile_headers(falconet_cli PRIVATE ${standard_headers})

# The command carries the page of `profile --html` as a string.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS debug/profile_page.html)
file(READ debug/profile_page.html page)
file(CONFIGURE OUTPUT profile_page.inc CONTENT "R\"page(@page@)page\"" @ONLY)
target_include_directories(falconet_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
