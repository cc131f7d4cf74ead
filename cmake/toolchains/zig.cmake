# The part that the toolchains for musl, Windows and macOS share. zig is clang with each system's
# headers and C library. The including file sets `zig_target`. zig must be on the PATH, or be named
# by -DFALCONET_ZIG.
find_program(FALCONET_ZIG zig REQUIRED)

# CMake wants a program for each tool, and zig has a subcommand for each.
set(FALCONET_ZIG_TOOLS ${CMAKE_BINARY_DIR}/zig CACHE PATH "Where zig's wrapper scripts are")
set(CMAKE_TRY_COMPILE_CONFIGURATION Release)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES FALCONET_ZIG FALCONET_ZIG_TOOLS)
function(falconet_zig_tool variable subcommand flags)
  set(script ${FALCONET_ZIG_TOOLS}/zig-${subcommand})
  file(CONFIGURE OUTPUT ${script} @ONLY
       CONTENT "#!/bin/sh\nexec '${FALCONET_ZIG}' ${subcommand} ${flags} \"$@\"\n")
  file(CHMOD ${script} PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
  set(${variable} ${script} CACHE FILEPATH "")
endfunction()
# Unlike clang, zig adds debug information and UBSan unless it is told not to. It also spends
# minutes on building libc++ for each level of optimisation, so CMake's trials get the build's level.
set(zig_flags "-target ${zig_target} -O2 -g0 -fno-sanitize=undefined")
falconet_zig_tool(CMAKE_C_COMPILER cc ${zig_flags})
falconet_zig_tool(CMAKE_CXX_COMPILER c++ ${zig_flags})
falconet_zig_tool(CMAKE_AR ar "")
falconet_zig_tool(CMAKE_RANLIB ranlib "")
falconet_zig_tool(CMAKE_RC_COMPILER rc "")

set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
set(FALCONET_DEPENDENCIES pinned CACHE STRING "")
