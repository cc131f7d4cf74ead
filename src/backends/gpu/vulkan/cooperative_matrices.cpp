#include "backends/gpu/vulkan/cooperative_matrices.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <string_view>

namespace falconet::gpu::vulkan {
namespace {

/// VkCooperativeMatrixPropertiesKHR, which describes one multiplication that a device can do.
struct MatrixProperties {
  int32_t structure_type = 1000506001;
  void* next = nullptr;
  uint32_t rows = 0;
  uint32_t columns = 0;
  uint32_t depth = 0;
  /// The component types of A, B, C and the result, where 0 is float16 and 1 is float32.
  std::array<int32_t, 4> types{};
  VkBool32 saturates = VK_FALSE;
  uint32_t scope = 0;
};

// The numbers that SPIR-V gives these. Vulkan has the same number for the scope.
constexpr uint32_t subgroup_scope = 3;
constexpr uint32_t row_major_layout = 0;
constexpr uint32_t nv_capability = 5357;
constexpr uint32_t khr_capability = 6022;
enum Opcode : uint16_t {
  op_extension = 10,
  op_capability = 17,
  op_constant = 43,
  op_type_khr = 4456,
  op_load_khr = 4457,
  op_store_khr = 4458,
  op_multiply_add_khr = 4459,
  op_type_nv = 5358,
  op_load_nv = 5359,
  op_store_nv = 5360,
  op_multiply_add_nv = 5361,
};
constexpr size_t header_words = 5;
/// Where the header has the next unused id.
constexpr size_t id_bound_word = 3;

/// Calls `visit` with each instruction's opcode and operands.
void for_each_instruction(std::span<const uint32_t> spirv, auto visit) {
  for (size_t at = header_words; at < spirv.size();) {
    const size_t words = std::clamp<size_t>(spirv[at] >> 16, 1, spirv.size() - at);
    visit(spirv[at] & 0xffff, spirv.subspan(at + 1, words - 1));
    at += words;
  }
}

/// A string operand, with its terminator and padding.
std::vector<uint32_t> string_operand(std::string_view string) {
  std::vector<uint32_t> words(string.size() / 4 + 1);
  std::memcpy(words.data(), string.data(), string.size());
  return words;
}

void append_instruction(std::vector<uint32_t>& spirv, uint32_t opcode,
                        const std::vector<uint32_t>& operands) {
  spirv.push_back(static_cast<uint32_t>(operands.size() + 1) << 16 | opcode);
  spirv.insert(spirv.end(), operands.begin(), operands.end());
}

/// The kernel's tiles are multiples of 32 along each axis, and it loads rows of 16 bytes or more.
bool suits_kernel(const MatrixProperties& it) {
  const auto divides_tile = [](uint32_t side, uint32_t least) {
    return side >= least && 32 % side == 0;
  };
  return it.types == std::array{0, 0, 1, 1} && it.saturates == VK_FALSE &&
         it.scope == subgroup_scope && divides_tile(it.rows, 1) && divides_tile(it.columns, 8) &&
         divides_tile(it.depth, 8);
}

}  // namespace

void* CooperativeMatrixFeatures::chain(void* next) {
  subgroups.pNext = next;
  memory_model.pNext = &subgroups;
  matrices.next = &memory_model;
  return &matrices;
}

driver::MatrixShape find_cooperative_matrix(VkInstance instance, VkPhysicalDevice device) {
  CooperativeMatrixFeatures offered;
  VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                     offered.chain(nullptr)};
  vkGetPhysicalDeviceFeatures2(device, &features);
  const auto list = reinterpret_cast<VkResult (*)(VkPhysicalDevice, uint32_t*, MatrixProperties*)>(
      vkGetInstanceProcAddr(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  uint32_t count = 0;
  if (offered.matrices.cooperative_matrix == VK_FALSE ||
      offered.memory_model.vulkanMemoryModelDeviceScope == VK_FALSE ||
      offered.subgroups.computeFullSubgroups == VK_FALSE || list == nullptr ||
      list(device, &count, nullptr) != VK_SUCCESS) {
    return {};
  }
  std::vector<MatrixProperties> all(count);
  list(device, &count, all.data());
  std::erase_if(all, [](const MatrixProperties& it) { return !suits_kernel(it); });
  const auto largest = std::ranges::max_element(
      all, {}, [](const MatrixProperties& it) { return it.rows * it.columns * it.depth; });
  if (largest == all.end()) return {};
  return {static_cast<int>(largest->rows), static_cast<int>(largest->columns),
          static_cast<int>(largest->depth)};
}

std::vector<uint32_t> with_khr_matrices(std::span<const uint32_t> spirv) {
  std::vector<uint32_t> result(spirv.begin(), spirv.begin() + header_words);
  struct Constant {
    uint32_t type;
    uint32_t value;
  };
  std::map<uint32_t, Constant> constants;
  // The ids of new constants from 0 to 3, which serve as the layout, the Uses and the scope.
  std::vector<uint32_t> numbers;
  for_each_instruction(spirv, [&](uint32_t opcode, std::span<const uint32_t> given) {
    std::vector<uint32_t> operands(given.begin(), given.end());
    if (opcode == op_constant) {
      constants[operands[1]] = {operands[0], operands[2]};
    } else if (opcode == op_capability && operands[0] == nv_capability) {
      operands[0] = khr_capability;
    } else if (opcode == op_extension && operands == string_operand("SPV_NV_cooperative_matrix")) {
      operands = string_operand("SPV_KHR_cooperative_matrix");
    } else if (opcode == op_type_nv) {
      const Constant use_plus_one = constants.at(operands[2]);
      for (auto number = static_cast<uint32_t>(numbers.size()); number < 4; ++number) {
        numbers.push_back(result[id_bound_word]++);
        append_instruction(result, op_constant, {use_plus_one.type, numbers.back(), number});
      }
      opcode = op_type_khr;
      operands[2] = numbers[subgroup_scope];
      operands.push_back(numbers.at(use_plus_one.value - 1));
    } else if (opcode == op_load_nv || opcode == op_store_nv) {
      // NV has the stride and then a boolean, where KHR has a layout and then the stride.
      const size_t stride = opcode == op_load_nv ? 3 : 2;
      operands[stride + 1] = operands[stride];
      operands[stride] = numbers.at(row_major_layout);
      opcode = opcode == op_load_nv ? op_load_khr : op_store_khr;
    } else if (opcode == op_multiply_add_nv) {
      opcode = op_multiply_add_khr;
    }
    append_instruction(result, opcode, operands);
  });
  return result;
}

bool has_khr_matrices(std::span<const uint32_t> spirv) {
  bool found = false;
  for_each_instruction(spirv, [&](uint32_t opcode, auto) { found |= opcode == op_type_khr; });
  return found;
}

}  // namespace falconet::gpu::vulkan
