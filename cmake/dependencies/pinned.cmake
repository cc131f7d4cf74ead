# Fetches and builds the releases that releases.txt pins. Both happen while Falconet is configured,
# in projects of their own, so that their options, targets and installed files stay out of ours.

# Unpacks the release, and sets `source` to its folder and `licence` to its licence file. If the
# release can't be had, it sets `failure` to the reason.
function(falconet_fetch_release name)
  file(STRINGS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/releases.txt row REGEX "^${name} ")
  string(REPLACE " " ";" row ${row})
  list(GET row 2 licence)
  list(GET row 3 pinned_hash)
  list(GET row 4 address)

  set(folder ${PROJECT_BINARY_DIR}/dependencies/${name})
  string(SUBSTRING ${pinned_hash} 0 8 tag)
  set(source ${folder}/source-${tag})
  if(FALCONET_DOWNLOADS AND IS_DIRECTORY ${FALCONET_DOWNLOADS}/${name})
    set(source ${FALCONET_DOWNLOADS}/${name})
  elseif(NOT EXISTS ${source})
    get_filename_component(file_name ${address} NAME)
    string(REGEX REPLACE "^(${name}-)?(.+)" "${name}-\\2" file_name ${file_name})
    if(FALCONET_DOWNLOADS)
      set(archive ${FALCONET_DOWNLOADS}/${file_name})
      if(NOT EXISTS ${archive})
        set(failure "${archive} is absent: it should be a copy of ${address}" PARENT_SCOPE)
        return()
      endif()
    else()
      message(STATUS "Downloading ${address}")
      set(archive ${folder}/${file_name})
      file(DOWNLOAD ${address} ${archive} STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 60)
      list(POP_FRONT status code)
      if(NOT code EQUAL 0)
        set(failure "downloading ${address} failed with ${status}" PARENT_SCOPE)
        return()
      endif()
    endif()
    file(SHA256 ${archive} hash)
    if(NOT hash STREQUAL pinned_hash)
      message(FATAL_ERROR "${archive} is damaged, or isn't the pinned release of ${name}. Its "
                          "SHA-256 is ${hash}, and that of ${address} is ${pinned_hash}.")
    endif()
    # The folder gets its name last, so an interrupted run leaves nothing that looks complete.
    file(REMOVE_RECURSE ${folder}/unpacked)
    file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${folder}/unpacked)
    file(GLOB top ${folder}/unpacked/*)
    file(RENAME ${top} ${source})
  endif()
  set(source ${source} PARENT_SCOPE)
  set(licence ${source}/${licence} PARENT_SCOPE)
endfunction()

# Builds the CMake project in `project` as static libraries, with our toolchain, and installs it in
# `prefix`. The other arguments are its options. It is built again only if the options change.
function(falconet_build_release name project prefix)
  set(options ${ARGN} -G ${CMAKE_GENERATOR} -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=OFF
      -DCMAKE_INSTALL_PREFIX=${prefix} -DCMAKE_INSTALL_LIBDIR:PATH=lib
      -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_C_VISIBILITY_PRESET=hidden
      -DCMAKE_CXX_VISIBILITY_PRESET=hidden -DCMAKE_POLICY_DEFAULT_CMP0063=NEW
      -DCMAKE_POLICY_VERSION_MINIMUM=3.5)
  foreach(language C CXX)
    list(APPEND options "-DCMAKE_${language}_FLAGS_RELEASE=-O2 -DNDEBUG -ffunction-sections"
         -DCMAKE_${language}_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER})
  endforeach()
  # CMake makes this absolute only on its first run. It looks in these two folders.
  foreach(base ${CMAKE_BINARY_DIR} ${CMAKE_SOURCE_DIR})
    get_filename_component(toolchain "${CMAKE_TOOLCHAIN_FILE}" ABSOLUTE BASE_DIR ${base})
    if(CMAKE_TOOLCHAIN_FILE AND EXISTS ${toolchain})
      set(CMAKE_TOOLCHAIN_FILE ${toolchain})
    endif()
  endforeach()
  foreach(variable CMAKE_MAKE_PROGRAM CMAKE_TOOLCHAIN_FILE CMAKE_C_COMPILER CMAKE_CXX_COMPILER
          CMAKE_C_COMPILER_ARG1 CMAKE_CXX_COMPILER_ARG1 CMAKE_C_COMPILER_TARGET
          CMAKE_CXX_COMPILER_TARGET
          CMAKE_C_FLAGS CMAKE_CXX_FLAGS
          CMAKE_SYSROOT CMAKE_OSX_ARCHITECTURES CMAKE_OSX_DEPLOYMENT_TARGET CMAKE_OSX_SYSROOT
          ${CMAKE_TRY_COMPILE_PLATFORM_VARIABLES})
    if(${variable})
      list(APPEND options "-D${variable}=${${variable}}")
    endif()
  endforeach()
  if(CMAKE_CROSSCOMPILING AND NOT CMAKE_TOOLCHAIN_FILE)
    list(APPEND options -DCMAKE_SYSTEM_NAME=${CMAKE_SYSTEM_NAME}
         -DCMAKE_SYSTEM_PROCESSOR=${CMAKE_SYSTEM_PROCESSOR})
  endif()

  string(SHA256 signature "${project};${options}")
  if(EXISTS ${prefix}/${signature})
    return()
  endif()
  message(STATUS "Building ${name}")
  set(build ${prefix}/../build)
  get_filename_component(build ${build} ABSOLUTE)
  file(REMOVE_RECURSE ${prefix} ${build})
  cmake_host_system_information(RESULT jobs QUERY NUMBER_OF_LOGICAL_CORES)
  if(DEFINED ENV{CMAKE_BUILD_PARALLEL_LEVEL})
    set(jobs $ENV{CMAKE_BUILD_PARALLEL_LEVEL})
  endif()
  # Some projects write into the working folder as they configure.
  file(MAKE_DIRECTORY ${build})
  execute_process(COMMAND ${CMAKE_COMMAND} -S ${project} -B ${build} ${options}
                  WORKING_DIRECTORY ${build}
                  RESULT_VARIABLE status OUTPUT_VARIABLE log ERROR_VARIABLE log)
  if(status EQUAL 0)
    execute_process(COMMAND ${CMAKE_COMMAND} -E env --unset=DESTDIR ${CMAKE_COMMAND} --build ${build}
                            --config Release --target install --parallel ${jobs}
                    RESULT_VARIABLE status OUTPUT_VARIABLE log ERROR_VARIABLE log)
  endif()
  if(NOT status EQUAL 0)
    file(WRITE ${build}/messages.txt "${log}")
    message(FATAL_ERROR "${name} couldn't be built from its source; see ${build}/messages.txt.")
  endif()
  file(REMOVE_RECURSE ${build})
  file(TOUCH ${prefix}/${signature})
endfunction()
