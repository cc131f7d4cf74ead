# The last words of configuring: what was fetched, and what is left out and why.
get_property(pinned GLOBAL PROPERTY falconet_pinned)
if(pinned)
  string(JOIN ", " pinned ${pinned})
  message(STATUS "Falconet uses its pinned releases of ${pinned}.")
endif()

foreach(option ONNX TFLITE ARMNN GPU PLUGINS TRAINING CLI)
  if(NOT FALCONET_${option})
    message(STATUS "Falconet leaves out the part that FALCONET_${option} stands for, as that is OFF.")
  endif()
endforeach()
if(FALCONET_TFLITE AND NOT BUILD_SHARED_LIBS)
  message(STATUS "Falconet leaves out the libraries for LiteRT's users, which need a shared build.")
endif()

# Nobody asked for these to be left out, so they are warnings.
if(vulkan_missing)
  message(WARNING "Falconet leaves out its Vulkan module:${vulkan_missing}")
endif()
if(opencl_missing)
  message(WARNING "Falconet leaves out its OpenCL module:${opencl_missing}")
endif()
