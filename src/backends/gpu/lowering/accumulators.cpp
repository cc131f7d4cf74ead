#include "backends/gpu/lowering/accumulators.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "backends/gpu/lowering/supported_ops.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::gpu {

Value bias_of(const Node& node) { return ops::optional_input(node.inputs, 2); }
Value zero_point_of(const Node& node) { return ops::optional_input(node.inputs, 3); }

int64_t depth_of(const Node& node) {
  const auto* matmul = node.as<ops::MatMul>();
  return matmul != nullptr ? node.inputs[0].dim(matmul->transpose_a ? -2 : -1)
                           : node.inputs[1].size() / node.inputs[1].dim(0);
}

KernelTable describe_accumulators(Dispatch& dispatch, const Node& node, int weight_bias) {
  const Type& x = node.inputs[0].type();
  const Type& weights = node.inputs[1].type();
  const Type& result = node.outputs[0].type();
  const int64_t channels = result.shape.back();
  const bool integers = !is_float(x.dtype);
  dispatch.read("x", node.inputs[0]);
  dispatch.define("INTEGERS", integers);

  KernelTable table(channels);
  const Value bias = bias_of(node);
  if (bias && bias.is_constant()) {
    const Bytes bytes = bias.constant()->bytes();
    for (int64_t i = 0; i < channels; ++i) {
      table[i] = integers ? static_cast<int32_t>(load_integer(bytes.data(), bias.dtype(), i))
                          : std::bit_cast<int32_t>(
                                static_cast<float>(load_real(bytes.data(), bias.dtype(), i)));
    }
  } else if (bias) {
    dispatch.define("HAS_BIAS", 1);
    dispatch.read("bias", bias);
  }
  if (!integers) return table;

  if (const Value zero_point = zero_point_of(node)) {
    dispatch.define("HAS_ZERO_POINT", 1);
    dispatch.read("zero_point", zero_point);
  }
  dispatch.set("x_zero_point", x.zero_point());
  dispatch.set("zero_points_at", std::ssize(table));
  bool is_symmetric = true;
  for (int64_t i = 0; i < channels; ++i) {
    is_symmetric = table.emplace_back(weights.zero_point(i) - weight_bias) == 0 && is_symmetric;
  }
  dispatch.define("W_ZERO_POINTS", !is_symmetric);
  if (!result.is_quantised()) return table;

  dispatch.define("QUANTISES", 1);
  set_result_range(dispatch, result);
  dispatch.set("multipliers_at", std::ssize(table));
  for (int64_t i = 0; i < channels; ++i) {
    // An infinite multiplier would make NaN of a sum of 0, which the kernel doesn't check for.
    const float multiplier = ops::channel_multiplier(x, weights, result, i);
    constexpr float largest = std::numeric_limits<float>::max();
    table.push_back(std::bit_cast<int32_t>(std::clamp(multiplier, -largest, largest)));
  }
  return table;
}

void start_int4_section(Dispatch& dispatch, std::string_view parameter, KernelTable& table) {
  table.resize(round_up(std::ssize(table), 4));
  dispatch.set(parameter, std::ssize(table));
}

void append(KernelTable& table, std::initializer_list<int64_t> numbers) {
  for (const int64_t number : numbers) table.push_back(static_cast<int32_t>(number));
}

}  // namespace falconet::gpu
