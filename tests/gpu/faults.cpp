// A library that test_gpu_faults.py preloads, to make lavapipe and PoCL behave as real GPUs do.
// $FAULTS lists what to simulate, and the calls of interest are logged to standard error.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <vulkan/vulkan.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <vector>

/// The function of that name that this library stands in front of.
#define REAL(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name))

namespace {

bool simulates(const char* fault) {
  const char* list = std::getenv("FAULTS");
  return list != nullptr && std::strstr(list, fault) != nullptr;
}

void log_call(const char* what) { std::fprintf(stderr, "call: %s\n", what); }

constexpr VkFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkFlags visible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
constexpr VkFlags coherent = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkFlags cached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

/// The properties of the two memory types that stand for lavapipe's one, or 0.
VkFlags memory_type(uint32_t index) {
  if (simulates("discrete")) return index == 0 ? local : visible | coherent | cached;
  if (simulates("mali")) return local | visible | (index == 0 ? coherent : cached);
  if (simulates("apu")) return visible | coherent | (index == 0 ? local : cached);
  return 0;
}

/// The host sees memory that isn't coherent through `cache`, a copy which only flushing and
/// invalidating bring into step.
struct Allocation {
  VkDeviceMemory handle;
  VkDeviceSize size;
  VkFlags flags;
  char* memory;
  char* cache;
};

Allocation allocations[4096];
std::atomic<int> allocation_count;

/// A handle may be reused, so the latest is the one that counts.
Allocation& allocation_of(VkDeviceMemory handle) {
  int index = allocation_count - 1;
  while (allocations[index].handle != handle) --index;
  return allocations[index];
}

constexpr std::string_view subset_extension = "VK_KHR_portability_subset";

}  // namespace

extern "C" {

VkResult vkCreateInstance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* allocator,
                          VkInstance* instance) {
  const bool accepts_subsets =
      (info->flags & VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR) != 0;
  if (simulates("moltenvk") && !accepts_subsets) return VK_ERROR_INCOMPATIBLE_DRIVER;
  return REAL(vkCreateInstance)(info, allocator, instance);
}

VkResult vkEnumerateDeviceExtensionProperties(VkPhysicalDevice adapter, const char* layer,
                                              uint32_t* count, VkExtensionProperties* list) {
  const VkResult result = REAL(vkEnumerateDeviceExtensionProperties)(adapter, layer, count, list);
  if (!simulates("moltenvk")) return result;
  if (list != nullptr) std::strcpy(list[*count].extensionName, subset_extension.data());
  ++*count;
  return result;
}

VkResult vkEnumeratePhysicalDevices(VkInstance instance, uint32_t* count, VkPhysicalDevice* list) {
  const VkResult result = REAL(vkEnumeratePhysicalDevices)(instance, count, list);
  if (!simulates("twins")) return result;
  *count = 2;
  if (list != nullptr) list[1] = list[0];
  return result;
}

VkResult vkCreateDevice(VkPhysicalDevice adapter, const VkDeviceCreateInfo* info,
                        const VkAllocationCallbacks* allocator, VkDevice* device) {
  static int calls = 0;
  if (simulates("first_is_broken") && calls++ == 0) return VK_ERROR_INITIALIZATION_FAILED;
  if (info->pQueueCreateInfos->queueFamilyIndex == 1) {
    log_call("open the compute queue");
    return VK_ERROR_FEATURE_NOT_PRESENT;  // lavapipe has no such queue to give.
  }
  std::vector<const char*> names(info->ppEnabledExtensionNames,
                                 info->ppEnabledExtensionNames + info->enabledExtensionCount);
  if (std::erase(names, subset_extension) > 0) log_call("acknowledge the subset");
  VkDeviceCreateInfo for_lavapipe = *info;
  for_lavapipe.enabledExtensionCount = static_cast<uint32_t>(names.size());
  for_lavapipe.ppEnabledExtensionNames = names.data();
  return REAL(vkCreateDevice)(adapter, &for_lavapipe, allocator, device);
}

void vkGetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice adapter, uint32_t* count,
                                              VkQueueFamilyProperties* list) {
  REAL(vkGetPhysicalDeviceQueueFamilyProperties)(adapter, count, list);
  if (!simulates("compute_queue")) return;
  *count = 2;
  if (list == nullptr) return;
  list[1] = list[0];
  list[1].queueFlags = VK_QUEUE_COMPUTE_BIT;
}

void vkGetPhysicalDeviceProperties(VkPhysicalDevice adapter, VkPhysicalDeviceProperties* it) {
  REAL(vkGetPhysicalDeviceProperties)(adapter, it);
  if (memory_type(0) == 0) return;
  it->deviceType = simulates("discrete") ? VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
                                         : VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
}

void vkGetPhysicalDeviceMemoryProperties(VkPhysicalDevice adapter,
                                         VkPhysicalDeviceMemoryProperties* it) {
  REAL(vkGetPhysicalDeviceMemoryProperties)(adapter, it);
  if (memory_type(0) == 0) return;
  it->memoryTypeCount = 2;
  for (uint32_t i = 0; i < 2; ++i) it->memoryTypes[i] = {memory_type(i), 0};
}

void vkGetBufferMemoryRequirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements* needs) {
  REAL(vkGetBufferMemoryRequirements)(device, buffer, needs);
  if (memory_type(0) != 0) needs->memoryTypeBits = 3;
}

VkResult vkAllocateMemory(VkDevice device, const VkMemoryAllocateInfo* info,
                          const VkAllocationCallbacks* allocator, VkDeviceMemory* memory) {
  if (simulates("no_memory")) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  VkMemoryAllocateInfo real = *info;
  real.memoryTypeIndex = 0;
  const VkResult result = REAL(vkAllocateMemory)(device, &real, allocator, memory);
  allocations[allocation_count++] = {*memory, info->allocationSize,
                                     memory_type(info->memoryTypeIndex), nullptr, nullptr};
  return result;
}

VkResult vkMapMemory(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
                     VkMemoryMapFlags flags, void** view) {
  Allocation& it = allocation_of(memory);
  if (it.flags == local) return VK_ERROR_MEMORY_MAP_FAILED;
  const VkResult result = REAL(vkMapMemory)(device, memory, offset, size, flags, view);
  if (it.flags == 0 || (it.flags & coherent) != 0) return result;
  it.memory = static_cast<char*>(*view);
  *view = it.cache = static_cast<char*>(std::calloc(it.size, 1));
  return result;
}

VkResult vkFlushMappedMemoryRanges(VkDevice device, uint32_t count, const VkMappedMemoryRange* at) {
  const Allocation& it = allocation_of(at->memory);
  std::memcpy(it.memory + at->offset, it.cache + at->offset, at->size);
  return REAL(vkFlushMappedMemoryRanges)(device, count, at);
}

VkResult vkInvalidateMappedMemoryRanges(VkDevice device, uint32_t count,
                                        const VkMappedMemoryRange* at) {
  log_call("invalidate");
  const Allocation& it = allocation_of(at->memory);
  std::memcpy(it.cache + at->offset, it.memory + at->offset, at->size);
  return REAL(vkInvalidateMappedMemoryRanges)(device, count, at);
}

void vkCmdCopyBuffer(VkCommandBuffer commands, VkBuffer from, VkBuffer to, uint32_t count,
                     const VkBufferCopy* regions) {
  log_call("copy");
  REAL(vkCmdCopyBuffer)(commands, from, to, count, regions);
}

VkResult vkQueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo* work, VkFence fence) {
  log_call("submit");
  return simulates("lost") ? VK_ERROR_DEVICE_LOST : REAL(vkQueueSubmit)(queue, count, work, fence);
}

VkResult vkCreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                  const VkComputePipelineCreateInfo* infos,
                                  const VkAllocationCallbacks* allocator, VkPipeline* pipelines) {
  static std::atomic<int> calls;
  if (simulates("no_compiler") || (simulates("one_bad_program") && calls++ == 0))
    return VK_ERROR_UNKNOWN;
  return REAL(vkCreateComputePipelines)(device, cache, count, infos, allocator, pipelines);
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id* devices,
                      const char* options, void (*notify)(cl_program, void*), void* data) {
  if (simulates("no_compiler")) return CL_OUT_OF_RESOURCES;
  return REAL(clBuildProgram)(program, count, devices, options, notify, data);
}

cl_int clEnqueueMigrateMemObjects(cl_command_queue queue, cl_uint count, const cl_mem* buffers,
                                  cl_mem_migration_flags flags, cl_uint waits,
                                  const cl_event* awaited, cl_event* event) {
  if (simulates("no_memory")) return CL_MEM_OBJECT_ALLOCATION_FAILURE;
  return REAL(clEnqueueMigrateMemObjects)(queue, count, buffers, flags, waits, awaited, event);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void* value,
                       size_t* size_returned) {
  if (simulates("mute")) return CL_INVALID_DEVICE;
  const cl_int status = REAL(clGetDeviceInfo)(device, name, size, value, size_returned);
  if (name == CL_DEVICE_TYPE && value != nullptr && simulates("accelerator"))
    *static_cast<cl_device_type*>(value) = CL_DEVICE_TYPE_ACCELERATOR;
  return status;
}

}  // extern "C"
