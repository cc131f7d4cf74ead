# The target falconet_python leaves an importable package in <build folder>/python.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
# In a cross build pip installs the target's NumPy, which can't be imported to ask for its headers.
execute_process(COMMAND ${Python_EXECUTABLE} -c
                        "import importlib.util; print(importlib.util.find_spec('numpy').origin)"
                OUTPUT_VARIABLE numpy_file OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)
get_filename_component(numpy_folder ${numpy_file} DIRECTORY)
file(GLOB numpy_include ${numpy_folder}/*core/include)

set(package ${PROJECT_BINARY_DIR}/python/falconet)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
falconet_unity_by_folder(sources)
# nanobind uses the stable ABI from Python 3.12 on, if the wheel asks for it.
nanobind_add_module(falconet_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN falconet
                    ${sources})
target_include_directories(falconet_core PRIVATE .)
target_include_directories(falconet_core SYSTEM PRIVATE ${numpy_include})
target_link_libraries(falconet_core PRIVATE falconet)
falconet_link_platform(falconet_core)
set_target_properties(falconet_core PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/falconet
     falconet/*.py falconet/*.pyi falconet/py.typed)
foreach(file ${files})
  add_custom_command(OUTPUT ${package}/${file} DEPENDS falconet/${file}
                     COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/falconet/${file}
                             ${package}/${file})
  list(APPEND copies ${package}/${file})
endforeach()
add_custom_target(falconet_python ALL DEPENDS falconet_core ${copies})

# As in a wheel, the package has the libraries in `lib`.
if(TARGET falconet_interop)
  add_dependencies(falconet_python falconet_interop)
endif()
file(MAKE_DIRECTORY ${package})
file(CREATE_LINK ../../lib ${package}/lib SYMBOLIC)
