#include <algorithm>

#include "backends/cpu/chain.hpp"
#include "backends/cpu/contraction.hpp"
#include "backends/cpu/depthwise_layer.hpp"
#include "backends/cpu/max_pool_layer.hpp"
#include "backends/cpu/product_layer.hpp"
#include "backends/cpu/staged_depthwise_layer.hpp"
#include "backends/cpu/winograd_layer.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::cpu {
namespace {

/// For a Conv or a Pool.
Geometry geometry_of(const Node& node) {
  const auto* conv = node.as<ops::Conv>();
  const ops::Window& window = conv != nullptr ? conv->window : node.as<ops::Pool>()->window;
  const Shape& input = node.inputs[0].shape();
  const Shape& output = node.outputs[0].shape();
  Geometry g{.batch = input.front(),
             .input_channels = input.back(),
             .output_channels = output.back(),
             .groups = conv != nullptr ? conv->groups : 1};
  const size_t first = window.size() == 3 ? Geometry::z : Geometry::y;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    g.input[first + axis] = input[1 + axis];
    g.output[first + axis] = output[1 + axis];
    g.window[first + axis] = window[axis];
    if (window[axis].size == 1) g.window[first + axis].dilation = 1;
  }
  // An image of one long row is a 1-D convolution, which can be split into strips.
  const auto is_trivial = [&](size_t axis) {
    return g.input[axis] == 1 && g.window[axis] == ops::WindowAxis{};
  };
  if (is_trivial(Geometry::y) && is_trivial(Geometry::z) && g.input[Geometry::x] > 1024) {
    std::swap(g.input[Geometry::y], g.input[Geometry::x]);
    std::swap(g.output[Geometry::y], g.output[Geometry::x]);
    std::swap(g.window[Geometry::y], g.window[Geometry::x]);
  }
  return g;
}

std::unique_ptr<Layer> make_layer(const Node& node, Lowering& lowering) {
  const Geometry geometry = geometry_of(node);
  if (suits_max_pool_layer(node)) {
    return make_max_pool_layer(geometry, node.inputs[0].dtype(), Epilogue(node, false, lowering),
                               lowering.target);
  }
  const Operands operands(node);
  if (lowering.context.fast_math && suits_winograd(geometry, operands)) {
    return make_winograd_layer(geometry, operands, Epilogue(node, true, lowering), lowering);
  }
  if (suits_depthwise(geometry, operands, lowering.target)) {
    return make_depthwise_layer(geometry, operands, Epilogue(node, false, lowering), lowering);
  }
  if (suits_staged_depthwise(geometry, operands)) {
    return make_staged_depthwise_layer(geometry, operands, Epilogue(node, false, lowering),
                                       lowering);
  }
  return std::make_unique<ProductLayer>(geometry, operands, true, Epilogue(node, true, lowering),
                                        lowering);
}

int64_t weight_bytes_of(const Node& node) {
  return node.as<ops::Conv>() != nullptr ? static_cast<int64_t>(node.inputs[1].type().byte_size())
                                         : 0;
}

bool can_be_chained(const Node& node, const Lowering& lowering) {
  if (node.as<ops::Conv>() == nullptr) return suits_max_pool_layer(node);
  const Operands operands(node);
  return operands.is_constant() &&
         !(lowering.context.fast_math && suits_winograd(geometry_of(node), operands));
}

}  // namespace

Refusal refuse_contraction(const Node& node) {
  const Operands operands(node);
  const DType dtype = operands.x.dtype();
  if (operands.x.size() == 0 || operands.weights.size() == 0) return "it sums no products";
  const bool plain_int16 = dtype == DType::int16 && !operands.zero_point;
  const bool integers = (is_8_bit(dtype) || plain_int16) && is_8_bit(operands.weights.dtype()) &&
                        (operands.result.is_quantised() ? size_of(operands.result.dtype) <= 2
                                                        : operands.result.dtype == DType::int32);
  if (dtype != DType::float32 && dtype != DType::float16 && !integers) {
    return text("it has no kernel for {} times {} into {}", operands.x.type(),
                operands.weights.type(), operands.result.dtype);
  }
  return std::nullopt;
}

bool is_faster_in_halves(const Node& node) {
  const Operands operands(node);
  if (node.as<ops::Conv>() == nullptr || !operands.is_constant()) return operands.is_constant();
  // Winograd gains more, and needs float32's precision. A depth multiplier has no kernel in halves.
  const Geometry g = geometry_of(node);
  const bool multiplies_depth =
      suits_staged_depthwise(g, operands) && g.groups != g.output_channels;
  return !suits_winograd(g, operands) && !multiplies_depth;
}

void lower_conv(const Node& node, Lowering& lowering) {
  const Operands operands(node);
  if (!operands.is_constant() && !suits_depthwise(geometry_of(node), operands, lowering.target))
    return lower_with_packing(node, operands, geometry_of(node), true, {}, lowering);
  Chain chain(operands.x, make_layer(node, lowering));
  while (const Node* next = lowering.absorbable_reader(chain.output())) {
    if (!can_be_chained(node, lowering) || !can_be_chained(*next, lowering) ||
        next->inputs[0] != chain.output() ||
        !chain.gains_from(geometry_of(*next), weight_bytes_of(*next), lowering)) {
      break;
    }
    lowering.absorb(*next);
    chain.append(make_layer(*next, lowering));
  }
  std::move(chain).lower(node, lowering);
}

}  // namespace falconet::cpu
