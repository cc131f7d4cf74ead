# Every dependency, by the part of Falconet that needs it.
include(${CMAKE_CURRENT_LIST_DIR}/find.cmake)
find_package(Threads REQUIRED)
if(FALCONET_DOWNLOADS)
  get_filename_component(FALCONET_DOWNLOADS ${FALCONET_DOWNLOADS} ABSOLUTE)
endif()

# The library uses only the headers of these, so it links nothing but the C++ runtime.
set(missing "")
falconet_dependency(fmt DEBIAN libfmt-dev HEADER fmt/format.h
                    PACKAGE fmt MINIMUM 9 TARGETS fmt::fmt-header-only)
falconet_dependency(flatbuffers DEBIAN libflatbuffers-dev HEADER flatbuffers/flatbuffers.h
                    PACKAGE flatbuffers OTHER_NAMES FlatBuffers MINIMUM 2
                    TARGETS flatbuffers::flatbuffers)
falconet_dependency(highway DEBIAN libhwy-dev HEADER hwy/highway.h
                    PACKAGE hwy MINIMUM 1.0.3 TARGETS hwy::hwy)
falconet_dependency(json DEBIAN nlohmann-json3-dev HEADER nlohmann/json.hpp
                    PACKAGE nlohmann_json MINIMUM 3.11 TARGETS nlohmann_json::nlohmann_json)
falconet_dependency(protozero DEBIAN libprotozero-dev HEADER protozero/pbf_reader.hpp)
falconet_dependency(xxhash DEBIAN libxxhash-dev HEADER xxhash.h PACKAGE xxHash TARGETS xxHash::xxhash)

if(FALCONET_CLI)
  falconet_dependency(cli11 DEBIAN libcli11-dev HEADER CLI/CLI.hpp
                      PACKAGE CLI11 MINIMUM 2.1 TARGETS CLI11::CLI11)
  falconet_dependency(zlib DEBIAN zlib1g-dev HEADER zlib.h LIBRARIES z
                      PROJECT ${CMAKE_CURRENT_LIST_DIR}/zlib)
  set(with_zlib -DZLIB_INCLUDE_DIR=${zlib_includes} -DZLIB_LIBRARY=${zlib_libraries})
  # Debian's CMake package for libzip stops with an error unless libzip's programs are installed.
  falconet_dependency(libzip DEBIAN libzip-dev HEADER zip.h LIBRARIES zip
    OPTIONS ${with_zlib} -DENABLE_OPENSSL=OFF -DENABLE_GNUTLS=OFF -DENABLE_MBEDTLS=OFF
            -DENABLE_COMMONCRYPTO=OFF -DENABLE_WINDOWS_CRYPTO=OFF -DENABLE_BZIP2=OFF
            -DENABLE_LZMA=OFF -DENABLE_ZSTD=OFF -DBUILD_TOOLS=OFF -DBUILD_REGRESS=OFF
            -DBUILD_OSSFUZZ=OFF -DBUILD_EXAMPLES=OFF -DBUILD_DOC=OFF)
  falconet_dependency(libjpeg DEBIAN libjpeg-dev HEADER jpeglib.h CONFIG_HEADER jconfig.h
    LIBRARIES jpeg OPTIONS -DENABLE_SHARED=OFF -DWITH_TURBOJPEG=OFF)
  # With awk, libpng would generate its configuration against another zlib.h than it compiles with.
  falconet_dependency(libpng DEBIAN libpng-dev HEADER png.h LIBRARIES png16
    OPTIONS ${with_zlib} -DPNG_SHARED=OFF -DPNG_FRAMEWORK=OFF -DPNG_TESTS=OFF -DPNG_TOOLS=OFF
            -DAWK=OFF)
  falconet_dependency(libwebp DEBIAN libwebp-dev HEADER webp/decode.h PACKAGE WebP TARGETS WebP::webp
    LIBRARIES webp OPTIONAL_LIBRARIES sharpyuv
    OPTIONS -DWEBP_USE_THREAD=OFF -DWEBP_BUILD_ANIM_UTILS=OFF -DWEBP_BUILD_CWEBP=OFF
            -DWEBP_BUILD_DWEBP=OFF -DWEBP_BUILD_GIF2WEBP=OFF -DWEBP_BUILD_IMG2WEBP=OFF
            -DWEBP_BUILD_VWEBP=OFF -DWEBP_BUILD_WEBPINFO=OFF -DWEBP_BUILD_LIBWEBPMUX=OFF
            -DWEBP_BUILD_WEBPMUX=OFF -DWEBP_BUILD_EXTRAS=OFF)
  falconet_dependency(freetype DEBIAN libfreetype-dev HEADER ft2build.h SUBFOLDER freetype2
    LIBRARIES freetype
    OPTIONS -DFT_DISABLE_ZLIB=ON -DFT_DISABLE_BZIP2=ON -DFT_DISABLE_PNG=ON -DFT_DISABLE_HARFBUZZ=ON
            -DFT_DISABLE_BROTLI=ON)
endif()
if(missing)
  message(FATAL_ERROR "Falconet can't be built:${missing}\n"
          "On Debian or Ubuntu, `make deps` installs all of these. Without a network, "
          "-DFALCONET_DOWNLOADS can name a folder of the releases. -DFALCONET_CLI=OFF leaves out "
          "the command, which needs most of them.")
endif()

# A GPU module opens its API's loader when it runs, so building it takes only the API's headers. If
# something is missing the module is left out, and vulkan_missing or opencl_missing says why.
if(FALCONET_GPU)
  falconet_dependency(opencl-headers DEBIAN opencl-c-headers HEADER CL/cl.h
                      PACKAGE OpenCLHeaders TARGETS OpenCL::Headers)
  set(opencl_missing "${missing}")
  set(missing "")

  falconet_dependency(vulkan-headers DEBIAN libvulkan-dev HEADER vulkan/vulkan.h
                      PACKAGE VulkanHeaders TARGETS Vulkan::Headers)
  # Debian's CMake package for glslang stops with an error unless glslang's programs are installed.
  find_path(FALCONET_glslang_INCLUDE glslang/Public/ShaderLang.h)
  file(GLOB glslang_programs ${FALCONET_glslang_INCLUDE}/../bin/glslang*)
  set(glslang_package "")
  if(glslang_programs OR glslang_DIR)
    set(glslang_package PACKAGE glslang TARGETS glslang::glslang glslang::SPIRV
        HELPER_PACKAGES SPIRV-Tools SPIRV-Tools-opt SPIRV-Tools-link)
  endif()
  if(NOT missing)
    falconet_dependency(glslang DEBIAN "glslang-dev and spirv-tools" ${glslang_package}
      HEADER glslang/Public/ShaderLang.h LIBRARIES SPIRV glslang
      OPTIONAL_LIBRARIES MachineIndependent GenericCodeGen OGLCompiler OSDependent SPIRV-Tools-opt
                         SPIRV-Tools
      OPTIONS -DENABLE_OPT=OFF -DENABLE_HLSL=OFF -DENABLE_GLSLANG_BINARIES=OFF
              -DENABLE_SPVREMAPPER=OFF -DGLSLANG_TESTS=OFF -DBUILD_EXTERNAL=OFF)
  endif()
  set(vulkan_missing "${missing}")
endif()
