# Finds third-party headers, and appends their folders to the list named `result`.
function(falconet_find_headers result)
  foreach(header ${ARGN})
    string(REGEX REPLACE "[/.].*" "" package ${header})
    find_path(FALCONET_${package}_INCLUDE ${header})
    if(NOT FALCONET_${package}_INCLUDE)
      message(FATAL_ERROR
        "<${header}> is missing. On Debian or Ubuntu, run `make deps` in a checkout, or:\n"
        "  apt-get install libfmt-dev libflatbuffers-dev libprotozero-dev libhwy-dev "
        "libxxhash-dev nlohmann-json3-dev\n"
        "The command, which -DFALCONET_CLI=OFF leaves out, also needs:\n"
        "  apt-get install libcli11-dev libzip-dev zlib1g-dev libjpeg-dev libpng-dev "
        "libwebp-dev libfreetype-dev libfontconfig-dev")
    endif()
    list(APPEND ${result} ${FALCONET_${package}_INCLUDE})
  endforeach()
  set(${result} ${${result}} PARENT_SCOPE)
endfunction()
