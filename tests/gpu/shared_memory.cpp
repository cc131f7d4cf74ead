// A library that test_gpu_buffers.py preloads. It makes a memfd whose name starts with "dma-buf"
// pass for one, and exports Vulkan memory as another program would. With $IMPORTERS set, it gives
// lavapipe VK_EXT_external_memory_dma_buf and PoCL Mali's cl_arm_import_memory. The calls of
// interest are logged to standard error.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_ext.h>
#include <dlfcn.h>
#include <linux/dma-buf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>
#include <vulkan/vulkan.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <set>
#include <string>
#include <vector>

/// The function of that name that this library stands in front of.
#define REAL(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name))

namespace {

constexpr auto dma_buf_type = VK_EXTERNAL_MEMORY_HANDLE_TYPE_DMA_BUF_BIT_EXT;
constexpr auto host_type = VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT;
constexpr auto opaque_type = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;

bool has_importers() { return std::getenv("IMPORTERS") != nullptr; }

bool is_dma_buf(int descriptor) {
  char target[64] = {};
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  return readlink(link.c_str(), target, sizeof target - 1) > 0 &&
         std::strstr(target, "memfd:dma-buf") != nullptr;
}

void* mapping_of(int descriptor, size_t size) {
  std::fputs("call: import a dma-buf\n", stderr);
  return mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
}

VkResult describe_dma_buf(VkDevice /*device*/, VkExternalMemoryHandleTypeFlagBits type,
                          int descriptor, VkMemoryFdPropertiesKHR* answer) {
  answer->memoryTypeBits = 1;
  return type == dma_buf_type && is_dma_buf(descriptor) ? VK_SUCCESS
                                                        : VK_ERROR_INVALID_EXTERNAL_HANDLE;
}

std::set<cl_mem> mali_imports;

cl_mem import_as_mali(cl_context context, cl_mem_flags flags,
                      const cl_import_properties_arm* properties, void* memory, size_t size,
                      cl_int* status) {
  if (properties[1] == CL_IMPORT_TYPE_DMA_BUF_ARM) {
    memory = mapping_of(*static_cast<int*>(memory), size);
  } else {
    std::fputs("call: import host memory\n", stderr);
  }
  cl_mem buffer = clCreateBuffer(context, flags | CL_MEM_USE_HOST_PTR, size, memory, status);
  mali_imports.insert(clRetainMemObject(buffer) == CL_SUCCESS ? buffer : nullptr);
  return buffer;
}

}  // namespace

// The C library's own declarations have reserved names for their parameters.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int fstatfs(int descriptor, struct statfs* system) noexcept {
  const int result = REAL(fstatfs)(descriptor, system);
  if (is_dma_buf(descriptor)) system->f_type = 0x444d4142;
  return result;
}

int ioctl(int descriptor, unsigned long request, ...) noexcept {
  va_list arguments;
  va_start(arguments, request);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  if (request != DMA_BUF_IOCTL_SYNC || !is_dma_buf(descriptor)) {
    return REAL(ioctl)(descriptor, request, argument);
  }
  const auto flags = static_cast<const dma_buf_sync*>(argument)->flags;
  std::fprintf(stderr, "call: %s %s\n", (flags & DMA_BUF_SYNC_END) != 0 ? "end" : "start",
               (flags & DMA_BUF_SYNC_WRITE) != 0 ? "writing" : "reading");
  return 0;
}

VkResult vkEnumerateDeviceExtensionProperties(VkPhysicalDevice adapter, const char* layer,
                                              uint32_t* count, VkExtensionProperties* list) {
  const VkResult result = REAL(vkEnumerateDeviceExtensionProperties)(adapter, layer, count, list);
  if (!has_importers()) return result;
  if (list != nullptr) list[*count] = {VK_EXT_EXTERNAL_MEMORY_DMA_BUF_EXTENSION_NAME, 1};
  ++*count;
  return result;
}

VkResult vkCreateDevice(VkPhysicalDevice adapter, const VkDeviceCreateInfo* info,
                        const VkAllocationCallbacks* allocator, VkDevice* device) {
  std::vector<const char*> names(info->ppEnabledExtensionNames,
                                 info->ppEnabledExtensionNames + info->enabledExtensionCount);
  std::erase(names, std::string(VK_EXT_EXTERNAL_MEMORY_DMA_BUF_EXTENSION_NAME));
  VkDeviceCreateInfo real = *info;
  real.ppEnabledExtensionNames = names.data();
  real.enabledExtensionCount = names.size();
  return REAL(vkCreateDevice)(adapter, &real, allocator, device);
}

void vkGetPhysicalDeviceExternalBufferProperties(VkPhysicalDevice adapter,
                                                 const VkPhysicalDeviceExternalBufferInfo* question,
                                                 VkExternalBufferProperties* answer) {
  VkPhysicalDeviceExternalBufferInfo real = *question;
  if (real.handleType == dma_buf_type) real.handleType = host_type;
  REAL(vkGetPhysicalDeviceExternalBufferProperties)(adapter, &real, answer);
}

PFN_vkVoidFunction vkGetDeviceProcAddr(VkDevice device, const char* name) {
  if (std::strcmp(name, "vkGetMemoryFdPropertiesKHR") == 0) {
    return reinterpret_cast<PFN_vkVoidFunction>(describe_dma_buf);
  }
  return REAL(vkGetDeviceProcAddr)(device, name);
}

VkResult vkCreateBuffer(VkDevice device, const VkBufferCreateInfo* info,
                        const VkAllocationCallbacks* allocator, VkBuffer* buffer) {
  const auto* external = static_cast<const VkExternalMemoryBufferCreateInfo*>(info->pNext);
  const VkExternalMemoryBufferCreateInfo host{VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO,
                                              nullptr, host_type};
  VkBufferCreateInfo real = *info;
  if (external != nullptr && external->handleTypes == dma_buf_type) real.pNext = &host;
  return REAL(vkCreateBuffer)(device, &real, allocator, buffer);
}

VkResult vkAllocateMemory(VkDevice device, const VkMemoryAllocateInfo* info,
                          const VkAllocationCallbacks* allocator, VkDeviceMemory* memory) {
  const auto* source = static_cast<const VkImportMemoryFdInfoKHR*>(info->pNext);
  if (source == nullptr || source->sType != VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR ||
      source->handleType != dma_buf_type) {
    return REAL(vkAllocateMemory)(device, info, allocator, memory);
  }
  const VkImportMemoryHostPointerInfoEXT host{VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT,
                                              nullptr, host_type,
                                              mapping_of(source->fd, info->allocationSize)};
  close(source->fd);
  VkMemoryAllocateInfo real = *info;
  real.pNext = &host;
  return REAL(vkAllocateMemory)(device, &real, allocator, memory);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void* value,
                       size_t* size_returned) {
  if (name != CL_DEVICE_EXTENSIONS || !has_importers()) {
    return REAL(clGetDeviceInfo)(device, name, size, value, size_returned);
  }
  constexpr char names[] = "cl_arm_import_memory_host cl_arm_import_memory_dma_buf";
  if (size_returned != nullptr) *size_returned = sizeof names;
  if (value != nullptr) std::memcpy(value, names, sizeof names);
  return CL_SUCCESS;
}

void* clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char* name) {
  if (std::strcmp(name, "clImportMemoryARM") == 0) return reinterpret_cast<void*>(import_as_mali);
  return REAL(clGetExtensionFunctionAddressForPlatform)(platform, name);
}

// Mali refuses these two on an import.
cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset,
                           size_t size, void* target, cl_uint waits, const cl_event* awaited,
                           cl_event* event) {
  if (mali_imports.contains(buffer)) return CL_INVALID_OPERATION;
  return REAL(clEnqueueReadBuffer)(queue, buffer, blocks, offset, size, target, waits, awaited,
                                   event);
}

cl_int clEnqueueUnmapMemObject(cl_command_queue queue, cl_mem buffer, void* view, cl_uint waits,
                               const cl_event* awaited, cl_event* event) {
  if (mali_imports.contains(buffer)) return CL_INVALID_OPERATION;
  return REAL(clEnqueueUnmapMemObject)(queue, buffer, view, waits, awaited, event);
}

/// Allocates memory of type 0 on a device of its own, which is never closed. It returns an opaque
/// descriptor, and sets `view` to a mapping.
int export_vulkan_memory(size_t size, void** view) {
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .apiVersion = VK_API_VERSION_1_1};
  const VkInstanceCreateInfo instance_info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                           .pApplicationInfo = &application};
  VkInstance instance = VK_NULL_HANDLE;
  vkCreateInstance(&instance_info, nullptr, &instance);
  uint32_t count = 1;
  VkPhysicalDevice adapter = VK_NULL_HANDLE;
  vkEnumeratePhysicalDevices(instance, &count, &adapter);
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const char* extension = VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME;
  const VkDeviceCreateInfo device_info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                       .queueCreateInfoCount = 1,
                                       .pQueueCreateInfos = &queue,
                                       .enabledExtensionCount = 1,
                                       .ppEnabledExtensionNames = &extension};
  VkDevice device = VK_NULL_HANDLE;
  vkCreateDevice(adapter, &device_info, nullptr, &device);
  const VkExportMemoryAllocateInfo exported{VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO, nullptr,
                                            opaque_type};
  const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &exported, size, 0};
  VkDeviceMemory memory = VK_NULL_HANDLE;
  vkAllocateMemory(device, &info, nullptr, &memory);
  vkMapMemory(device, memory, 0, size, 0, view);
  const VkMemoryGetFdInfoKHR request{VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR, nullptr, memory,
                                     opaque_type};
  int descriptor = -1;
  const auto get =
      reinterpret_cast<PFN_vkGetMemoryFdKHR>(vkGetDeviceProcAddr(device, "vkGetMemoryFdKHR"));
  get(device, &request, &descriptor);
  return descriptor;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
