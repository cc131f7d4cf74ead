// Lowers Conv. It chooses between the compact, Winograd, depthwise and GEMM kernels, and chains the
// result with the convolutions and max pools that follow.

#include "backends/cpu/conv/conv.hpp"

#include <algorithm>

#include "backends/cpu/compact/compact_choice.hpp"
#include "backends/cpu/conv/conv_chain.hpp"
#include "backends/cpu/depthwise/depthwise_conv.hpp"
#include "backends/cpu/depthwise/general_depthwise_conv.hpp"
#include "backends/cpu/gemm/gemm_conv.hpp"
#include "backends/cpu/gemm/matmul.hpp"
#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/pool/max_pool_rows.hpp"
#include "backends/cpu/winograd/integer_winograd_conv.hpp"
#include "backends/cpu/winograd/winograd_conv.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::cpu {
namespace {

/// Makes the first kernel that suits the node. The specialised kernels come before the general
/// ones.
std::unique_ptr<RowKernel> make_row_kernel(const Node& node, StepBuilder& builder) {
  const ConvGeometry geometry = geometry_of(node);
  if (suits_max_pool_rows(node)) {
    return make_max_pool_rows(geometry, node.inputs[0].dtype(), Epilogue(node, false, builder),
                              builder.target);
  }
  const ContractionOperands operands(node);
  if (builder.context.fast_math && suits_winograd(geometry, operands)) {
    return make_winograd_conv(geometry, operands, Epilogue(node, true, builder), builder);
  }
  if (suits_integer_winograd(geometry, operands, builder.target)) {
    return make_integer_winograd_conv(geometry, operands, Epilogue(node, false, builder), builder);
  }
  if (suits_depthwise(geometry, operands, builder.target)) {
    return make_depthwise_conv(geometry, operands, Epilogue(node, false, builder), builder);
  }
  if (suits_general_depthwise(geometry, operands)) {
    return make_general_depthwise_conv(geometry, operands, Epilogue(node, false, builder), builder);
  }
  return std::make_unique<GemmConv>(geometry, operands, true, Epilogue(node, true, builder),
                                    builder);
}

int64_t weight_bytes_of(const Node& node) {
  return node.as<ops::Conv>() != nullptr ? static_cast<int64_t>(node.inputs[1].type().byte_size())
                                         : 0;
}

/// A k-step that ran past a pixel's channels would multiply the next pixel's by zero, and so spread
/// a NaN. Whole k-steps also rule out depthwise convolutions, which have no bfloat16 kernel.
bool suits_bfloat16_gemm(const Node& node) {
  constexpr int64_t longest_k_step = 4;
  const auto* matmul = node.as<ops::MatMul>();
  return node.inputs[1].dim(matmul != nullptr && !matmul->transpose_b ? -2 : -1) % longest_k_step ==
         0;
}

bool can_be_chained(const Node& node, const StepBuilder& builder) {
  if (node.as<ops::Conv>() == nullptr) return suits_max_pool_rows(node);
  const ContractionOperands operands(node);
  const ConvGeometry geometry = geometry_of(node);
  return operands.is_constant() && !choose_compact(node, builder.context.fast_math) &&
         !(builder.context.fast_math && suits_winograd(geometry, operands)) &&
         !suits_integer_winograd(geometry, operands, builder.target);
}

/// Adds the step for a chain that so far has only `node`'s kernel, with as many of the nodes that
/// follow as gain from joining it.
void extend_and_lower(ConvChain chain, const Node& node, StepBuilder& builder) {
  while (const Node* next = builder.absorbable_reader(chain.output())) {
    if (!can_be_chained(node, builder) || !can_be_chained(*next, builder) ||
        next->inputs[0] != chain.output() ||
        !chain.gains_from(geometry_of(*next), weight_bytes_of(*next), builder)) {
      break;
    }
    builder.absorb(*next);
    chain.append(make_row_kernel(*next, builder));
  }
  std::move(chain).lower(node, builder);
}

/// If all that a Map does is to multiply float32 images by a factor for each of their channels,
/// returns the position of the factors among its two inputs.
std::optional<size_t> channel_factors_of(const Node& map) {
  const ops::Expression& expression = map.as<ops::Map>()->expression;
  if (map.inputs.size() != 2 || expression.size() != 3 || expression[2].op != ops::Scalar::mul ||
      expression[2].dtype != DType::float32 || expression[0].op != ops::Scalar::input ||
      expression[1].op != ops::Scalar::input ||
      expression[0].operands[0] == expression[1].operands[0] ||
      expression[2].operands[0] == expression[2].operands[1]) {
    return std::nullopt;
  }
  const Shape& images = map.outputs[0].shape();
  for (size_t side = 0; side < 2; ++side) {
    const Value factors = map.inputs[side];
    if (map.inputs[1 - side].shape() == images && factors.rank() > 0 &&
        factors.dim(-1) == images.back() && factors.size() == images.front() * images.back() &&
        (images.front() == 1 ||
         (factors.rank() == std::ssize(images) && factors.dim(0) == images.front()))) {
      return side;
    }
  }
  return std::nullopt;
}

}  // namespace

ConvGeometry geometry_of(const Node& node) {
  const auto* conv = node.as<ops::Conv>();
  const ops::Window& window = conv != nullptr ? conv->window : node.as<ops::Pool>()->window;
  const Shape& input = node.inputs[0].shape();
  const Shape& output = node.outputs[0].shape();
  ConvGeometry g{.batch = input.front(),
                 .input_channels = input.back(),
                 .output_channels = output.back(),
                 .groups = conv != nullptr ? conv->groups : 1};
  const size_t first = window.size() == 3 ? z_axis : y_axis;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    g.input[first + axis] = input[1 + axis];
    g.output[first + axis] = output[1 + axis];
    g.window[first + axis] = window[axis];
    if (window[axis].size == 1) g.window[first + axis].dilation = 1;
  }
  // A long 1-D convolution is turned into a single column, since kernels cut their work by rows.
  const auto is_trivial = [&](size_t axis) {
    return g.input[axis] == 1 && g.window[axis] == ops::WindowAxis{};
  };
  if (is_trivial(y_axis) && is_trivial(z_axis) &&
      g.input[x_axis] > tuning::conv_max_1d_row_length) {
    std::swap(g.input[y_axis], g.input[x_axis]);
    std::swap(g.output[y_axis], g.output[x_axis]);
    std::swap(g.window[y_axis], g.window[x_axis]);
  }
  return g;
}

Refusal refuse_contraction(const Node& node, Target target) {
  const ContractionOperands operands(node);
  if (operands.x.dtype() == DType::float16 && !target.fp16)
    return "this CPU has no half-precision arithmetic";
  if (ops::rounds_to_bfloat16(operands.x.dtype(), operands.weights.dtype()) &&
      !suits_bfloat16_gemm(node))
    return "its bfloat16 kernels take a depth that is a multiple of 4";
  if (operands.x.size() == 0 || operands.weights.size() == 0) return "it sums no products";
  if (choose_microkernel(operands.worst_case_problem(), target) == nullptr) {
    return text("it has no kernel for {} times {} into {}", operands.x.type(),
                operands.weights.type(), operands.result.dtype);
  }
  return std::nullopt;
}

bool is_faster_in(Precision precision, const Node& node) {
  const ContractionOperands operands(node);
  const std::optional<CompactChoice> compact = choose_compact(node, true);
  if (!operands.is_constant() || (compact && compact->matrix.is_quantised())) return false;
  const bool is_bf16 = precision == Precision::bf16;
  if (is_bf16 && !suits_bfloat16_gemm(node)) return false;
  if (node.as<ops::Conv>() == nullptr) return true;
  // Winograd gains more than 16 bits would, and needs float32's precision. There is no fp16 kernel
  // for a depthwise convolution with a depth multiplier.
  const ConvGeometry g = geometry_of(node);
  const bool has_depth_multiplier =
      suits_general_depthwise(g, operands) && g.groups != g.output_channels;
  return !suits_winograd(g, operands) && !has_depth_multiplier;
}

void lower_conv(const Node& node, StepBuilder& builder) {
  if (const auto choice = choose_compact(node, builder.context.fast_math))
    return lower_compact_contraction(node, *choice, builder);
  const ContractionOperands operands(node);
  if (!operands.is_constant() && !suits_depthwise(geometry_of(node), operands, builder.target))
    return lower_with_run_time_packing(node, operands, geometry_of(node), true, {}, builder);
  extend_and_lower(ConvChain(operands.x, make_row_kernel(node, builder)), node, builder);
}

bool lower_as_scaled_conv(const Node& map, StepBuilder& builder) {
  const Node* conv = builder.absorbable_reader(map.outputs[0]);
  if (conv == nullptr || conv->as<ops::Conv>() == nullptr || conv->inputs[0] != map.outputs[0])
    return false;
  const std::optional<size_t> side = channel_factors_of(map);
  const ConvGeometry geometry = geometry_of(*conv);
  if (!side || !geometry.is_pointwise() || geometry.groups != 1 || !can_be_chained(*conv, builder))
    return false;
  builder.absorb(*conv);
  ContractionOperands operands(*conv);
  operands.x = map.inputs[1 - *side];
  operands.channel_factors = map.inputs[*side];
  Epilogue epilogue(*conv, true, builder);
  epilogue.origins.insert(epilogue.origins.begin(), map.origins.begin(), map.origins.end());
  auto gemm = std::make_unique<GemmConv>(geometry, operands, true, std::move(epilogue), builder);
  extend_and_lower(ConvChain(operands.x, std::move(gemm)), *conv, builder);
  return true;
}

}  // namespace falconet::cpu
