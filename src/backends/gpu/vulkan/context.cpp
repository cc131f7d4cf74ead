// Finding and opening devices of Vulkan 1.1 and later.

#include "backends/gpu/vulkan/context.hpp"

#include <algorithm>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "backends/gpu/vulkan/cooperative_matrices.hpp"

namespace falconet::gpu::vulkan {
namespace {

using driver::Description;

constexpr const char* fp16_extension = VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME;
constexpr const char* dot_extension = VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME;
constexpr const char* bytes_extension = VK_KHR_8BIT_STORAGE_EXTENSION_NAME;
constexpr const char* import_extension = VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME;
constexpr const char* descriptor_extension = VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME;
constexpr const char* dma_buf_extension = VK_EXT_EXTERNAL_MEMORY_DMA_BUF_EXTENSION_NAME;
constexpr const char* foreign_extension = VK_EXT_QUEUE_FAMILY_FOREIGN_EXTENSION_NAME;
// Headers before 1.3.208 lack the first two of these, and only a provisional one has the third.
constexpr const char* portability_extension = "VK_KHR_portability_enumeration";
constexpr VkInstanceCreateFlags enumerate_portability = 1;
constexpr const char* subset_extension = "VK_KHR_portability_subset";

/// Calls a Vulkan enumeration function twice: once for the count, and once for the items.
template <class T>
std::vector<T> list_from(auto function, auto... arguments) {
  uint32_t count = 0;
  function(arguments..., &count, nullptr);
  std::vector<T> list(count);
  function(arguments..., &count, list.data());
  list.resize(count);
  return list;
}

bool includes(const std::vector<VkExtensionProperties>& extensions, std::string_view name) {
  return std::ranges::any_of(extensions, [&](const auto& it) { return it.extensionName == name; });
}

Description::Kind kind_of(VkPhysicalDeviceType type) {
  if (type == VK_PHYSICAL_DEVICE_TYPE_CPU) return Description::Kind::software;
  return type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ? Description::Kind::integrated
                                                        : Description::Kind::discrete;
}

/// The optional features that kernels use. A device fills them in, or is asked to enable them.
struct KernelFeatures {
  VkPhysicalDeviceShaderFloat16Int8Features fp16{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES};
  VkPhysicalDeviceShaderIntegerDotProductFeatures dot{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
  VkPhysicalDevice8BitStorageFeatures bytes{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_8BIT_STORAGE_FEATURES};
  VkPhysicalDevice16BitStorageFeatures shorts{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES};

  /// Returns a pNext chain of these groups. It may hold only those whose extensions a device has.
  void* chain(bool with_fp16, bool with_dot, bool with_narrow_stores) {
    void* first = nullptr;
    if (with_fp16) fp16.pNext = std::exchange(first, &fp16);
    if (with_dot) dot.pNext = std::exchange(first, &dot);
    if (with_narrow_stores) {
      bytes.pNext = std::exchange(first, &bytes);
      shorts.pNext = std::exchange(first, &shorts);
    }
    return first;
  }
};

/// Every Vulkan 1.3 device has integer dot products, but a GPU's driver may emulate them with
/// integer multiplications, which are several times slower than the kernels' plain form.
bool has_fast_dot_products(VkPhysicalDevice handle) {
  VkPhysicalDeviceShaderIntegerDotProductProperties dot{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES};
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &dot};
  vkGetPhysicalDeviceProperties2(handle, &all);
  return dot.integerDotProduct4x8BitPackedSignedAccelerated == VK_TRUE ||
         all.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
}

int usable_subgroup_size(VkPhysicalDevice handle) {
  VkPhysicalDeviceSubgroupProperties subgroups{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &subgroups};
  vkGetPhysicalDeviceProperties2(handle, &all);
  constexpr VkFlags needed = VK_SUBGROUP_FEATURE_VOTE_BIT | VK_SUBGROUP_FEATURE_ARITHMETIC_BIT;
  const bool is_usable = (subgroups.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
                         (subgroups.supportedOperations & needed) == needed;
  return is_usable ? static_cast<int>(subgroups.subgroupSize) : 0;
}

/// A queue without graphics is preferred, since its work doesn't hold up the desktop's, and some
/// drivers give it longer before they reset the GPU. Profiling needs a clock more than that.
std::tuple<bool, bool, bool> merit_of(const VkQueueFamilyProperties& family) {
  return {(family.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0, family.timestampValidBits != 0,
          (family.queueFlags & VK_QUEUE_GRAPHICS_BIT) == 0};
}

std::vector<Adapter> find_adapters() {
  load_functions();
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "Falconet",
                                      .apiVersion = VK_API_VERSION_1_1};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                            .pApplicationInfo = &application};
  // Unless it is asked, the loader hides drivers that offer a subset of Vulkan, as MoltenVK does.
  if (includes(list_from<VkExtensionProperties>(vkEnumerateInstanceExtensionProperties, nullptr),
               portability_extension)) {
    info.flags = enumerate_portability;
    info.enabledExtensionCount = 1;
    info.ppEnabledExtensionNames = &portability_extension;
  }
  // It is never destroyed, since a session may last until the process ends.
  static VkInstance instance = VK_NULL_HANDLE;
  const VkResult result = vkCreateInstance(&info, nullptr, &instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) return {};
  check(result, "starting");
  std::vector<Adapter> found;
  for (VkPhysicalDevice device : list_from<VkPhysicalDevice>(vkEnumeratePhysicalDevices, instance))
    found.emplace_back(instance, device);
  return found;
}

}  // namespace

Adapter::Adapter(VkInstance instance, VkPhysicalDevice handle) : handle(handle) {
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  const VkPhysicalDeviceProperties& basic = all.properties;
  vkGetPhysicalDeviceProperties(handle, &all.properties);
  description.name = basic.deviceName;
  // This is RADV's name for the device that RADV_FORCE_FAMILY makes.
  description.only_compiles = description.name.starts_with("Null hardware");
  description.vendor = basic.vendorID;
  description.kind = kind_of(basic.deviceType);
  description.build = "Vulkan " + std::to_string(VK_API_VERSION_MAJOR(basic.apiVersion)) + "." +
                      std::to_string(VK_API_VERSION_MINOR(basic.apiVersion)) + ", driver " +
                      std::to_string(basic.driverVersion);
  const auto families =
      list_from<VkQueueFamilyProperties>(vkGetPhysicalDeviceQueueFamilyProperties, handle);
  const auto family = std::ranges::max_element(families, {}, merit_of);
  if (basic.apiVersion < VK_API_VERSION_1_1 || family == families.end() ||
      (family->queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) {
    description.defect = "it needs Vulkan 1.1 with compute shaders; update its driver";
    return;
  }
  queue_family = static_cast<uint32_t>(family - families.begin());
  timestamp_bits = family->timestampValidBits;
  tick = basic.limits.timestampPeriod;
  vkGetPhysicalDeviceMemoryProperties(handle, &memory);

  const auto extensions =
      list_from<VkExtensionProperties>(vkEnumerateDeviceExtensionProperties, handle, nullptr);
  const auto has = [&](std::string_view name) { return includes(extensions, name); };
  is_portability_subset = has(subset_extension);
  VkPhysicalDeviceExternalMemoryHostPropertiesEXT imports{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT};
  VkPhysicalDeviceMaintenance3Properties allocations{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES,
      has(import_extension) ? &imports : nullptr};
  all.pNext = &allocations;
  vkGetPhysicalDeviceProperties2(handle, &all);
  // Only integrated and software devices import host memory. A discrete GPU would read it across
  // the bus again at each use.
  if (description.kind != Description::Kind::discrete) {
    import_alignment = imports.minImportedHostPointerAlignment;
  }
  imports_opaque = has(descriptor_extension);
  imports_dma_bufs = imports_opaque && has(dma_buf_extension);
  has_foreign_queues = imports_dma_bufs && has(foreign_extension);
  KernelFeatures offered;
  VkPhysicalDeviceFeatures2 features{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
      offered.chain(has(fp16_extension), has(dot_extension), has(bytes_extension))};
  vkGetPhysicalDeviceFeatures2(handle, &features);

  const VkPhysicalDeviceLimits& most = basic.limits;
  description.limits = {
      .buffer_size =
          std::min<size_t>(most.maxStorageBufferRange, allocations.maxMemoryAllocationSize),
      .shared_size = most.maxComputeSharedMemorySize,
      .bindings = static_cast<int>(std::min(most.maxPerStageDescriptorStorageBuffers, 64U)),
      .threads = static_cast<int>(
          std::min(most.maxComputeWorkGroupInvocations, most.maxComputeWorkGroupSize[0])),
      .groups = most.maxComputeWorkGroupCount[0],
      // Vulkan has no query for this.
      .has_fast_shared_memory = !driver::emulates_shared_memory(basic.vendorID),
      .has_fp16_arithmetic = offered.fp16.shaderFloat16 == VK_TRUE,
      .has_integer_dot_products =
          offered.dot.shaderIntegerDotProduct == VK_TRUE && has_fast_dot_products(handle),
      .has_narrow_stores = offered.bytes.storageBuffer8BitAccess == VK_TRUE &&
                           offered.shorts.storageBuffer16BitAccess == VK_TRUE,
      .subgroup_size = usable_subgroup_size(handle)};
  if (std::ranges::all_of(cooperative_matrix_extensions, has))
    description.limits.cooperative_matrix = find_cooperative_matrix(instance, handle);
}

const std::vector<Adapter>& adapters() {
  static const auto& all = *new std::vector<Adapter>(find_adapters());
  return all;
}

Context::Context(const Adapter& adapter) : adapter(adapter) {
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = adapter.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const driver::Limits& limits = adapter.description.limits;
  KernelFeatures wanted;
  wanted.fp16.shaderFloat16 = wanted.dot.shaderIntegerDotProduct = VK_TRUE;
  wanted.bytes.storageBuffer8BitAccess = wanted.shorts.storageBuffer16BitAccess = VK_TRUE;
  void* features = wanted.chain(limits.has_fp16_arithmetic, limits.has_integer_dot_products,
                                limits.has_narrow_stores);
  std::vector<const char*> extensions;
  if (adapter.is_portability_subset) extensions.push_back(subset_extension);
  if (limits.has_fp16_arithmetic) extensions.push_back(fp16_extension);
  if (limits.has_integer_dot_products) extensions.push_back(dot_extension);
  if (limits.has_narrow_stores) extensions.push_back(bytes_extension);
  if (adapter.import_alignment != 0) extensions.push_back(import_extension);
  CooperativeMatrixFeatures matrices;
  if (limits.cooperative_matrix.rows != 0) {
    features = matrices.chain(features);
    for (const char* name : cooperative_matrix_extensions) extensions.push_back(name);
  }
  if (adapter.imports_opaque) extensions.push_back(descriptor_extension);
  if (adapter.imports_dma_bufs) extensions.push_back(dma_buf_extension);
  if (adapter.has_foreign_queues) extensions.push_back(foreign_extension);
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = features,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                .ppEnabledExtensionNames = extensions.data()};
  check(vkCreateDevice(adapter.handle, &info, nullptr, &device), "opening the device");
  vkGetDeviceQueue(device, adapter.queue_family, 0, &queue_);
}

Context::~Context() { vkDestroyDevice(device, nullptr); }

void Context::submit(VkCommandBuffer commands, VkFence fence) {
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .commandBufferCount = 1,
                          .pCommandBuffers = &commands};
  const std::scoped_lock lock(queue_mutex_);
  check(vkQueueSubmit(queue_, 1, &info, fence), "submitting work");
}

}  // namespace falconet::gpu::vulkan

const falconet::gpu::driver::EntryPoints falconet_driver{
    falconet::gpu::driver::version,
    [] {
      std::vector<falconet::gpu::driver::Description> descriptions;
      for (const auto& it : falconet::gpu::vulkan::adapters())
        descriptions.push_back(it.description);
      return descriptions;
    },
    [](size_t index) -> std::unique_ptr<falconet::gpu::driver::Device> {
      using namespace falconet::gpu::vulkan;
      const Adapter& adapter = adapters().at(index);
      if (adapter.description.only_compiles) return open_compiler_only(adapter);
      return std::make_unique<Context>(adapter);
    }};
