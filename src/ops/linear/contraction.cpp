#include "ops/linear/contraction.hpp"

#include <algorithm>

#include "base/call_context.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/linear/attention.hpp"
#include "ops/linear/compact_weights.hpp"
#include "ops/linear/recurrent.hpp"
#include "ops/movement/movement.hpp"
#include "ops/plugin_layer.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {
namespace {

/// Whether the integer arithmetic that the header defines can handle these types.
bool is_integer_kind(const Type& x, const Type& weights, int channel_axis, Value bias,
                     const std::optional<ElementType>& output) {
  return output && is_narrow(x.dtype) && is_narrow(weights.dtype) && !x.is_per_axis() &&
         (!weights.is_per_axis() || weights.quantisation->axis == channel_axis) &&
         (!bias || bias.dtype() == DType::int32 || bias.dtype() == DType::int64) &&
         (output->is_quantised() ? !output->is_per_axis() : output->dtype == DType::int32);
}

/// Checks the types of a contraction's inputs, and returns the result's. `channel_axis` is the axis
/// of the weights that runs over the output channels.
ElementType result_element(const Op& op, const Values& inputs, int channel_axis,
                           const std::optional<ElementType>& output) {
  const Type& x = inputs[0].type();
  const Type& weights = inputs[1].type();
  const Value bias = optional_input(inputs, 2);
  const Value zero_point = optional_input(inputs, 3);
  if (bias) {
    require(bias.size() == weights.shape[channel_axis],
            "{} has {} output channels, but a bias of {}", op.name(), weights.shape[channel_axis],
            bias.type());
  }
  if (output) {
    require(is_integer_kind(x, weights, channel_axis, bias, output),
            "{} has no integer arithmetic from {} and {} to {}", op.name(), x, weights,
            output->dtype);
    require(!zero_point || (zero_point.size() == 1 && zero_point.dtype() == x.dtype),
            "the zero point of {} must be one element of its type", x);
    return *output;
  }
  const bool are_alike =
      weights.element() == x.element() || rounds_to_bfloat16(x.dtype, weights.dtype);
  require(is_number(x.dtype) && !x.is_quantised() && are_alike && !zero_point,
          "{} needs operands of one plain numeric type, but has {} and {}", op.name(), x, weights);
  if (bias) require(bias.dtype() == x.dtype, "the bias {} doesn't suit {}", bias.type(), x);
  return x;
}

/// Makes the checks that Conv and ConvTranspose share. Returns the result's type, but with x's
/// spatial extents, which the caller replaces.
template <class Convolution>
Type check_convolution(const Convolution& op, const Values& inputs) {
  expect_inputs(op, inputs, 2, 2);
  const Type& x = inputs[0].type();
  const Type& weights = inputs[1].type();
  const int axes = static_cast<int>(op.window.size());
  require(x.rank() == axes + 2 && weights.rank() == axes + 2,
          "{} over {} axes needs an input and weights of rank {}, but has {} and {}", op.name(),
          axes, axes + 2, x, weights);
  require(op.groups > 0 && weights.shape[0] % op.groups == 0 &&
              checked_mul(weights.shape.back(), op.groups) == x.shape.back(),
          "{} has {} input channels, {} output channels and {} groups, but its weights take {} "
          "channels from each group",
          op.name(), x.shape.back(), weights.shape[0], op.groups, weights.shape.back());
  for (int axis = 0; axis < axes; ++axis) {
    require(op.window[axis].size == weights.shape[axis + 1],
            "a window of size {} doesn't suit axis {} of the weights {}", op.window[axis].size,
            axis + 1, weights);
  }
  Type result(result_element(op, inputs, 0, op.output), x.shape);
  result.shape.back() = weights.shape[0];
  return result;
}

void set_window_sizes(Window& window, Value weights) {
  require(weights.rank() >= 3 && (window.empty() || std::ssize(window) == weights.rank() - 2),
          "the weights {} don't suit a window of {} axes", weights.type(), window.size());
  window.resize(weights.rank() - 2);
  for (int axis = 0; axis < weights.rank() - 2; ++axis) window[axis].size = weights.dim(axis + 1);
}

/// Converts a bias to floats. An integer bias is in units of x's scale times the weights' scale.
Value real_bias(Value bias, const Type& x, const Type& weights, int channel_axis) {
  if (is_float(bias.dtype()) || is_float(x.dtype)) return dequantise(bias);
  if (x.is_per_axis() || (weights.is_per_axis() && weights.quantisation->axis != channel_axis)) {
    require(bias.type().is_quantised(), "the bias {} has no scale", bias.type());
    return dequantise(bias);
  }
  std::vector<double> units = table_of<double>(weights.shape[channel_axis]);
  for (int64_t i = 0; i < std::ssize(units); ++i) units[i] = double{x.scale()} * weights.scale(i);
  return cast(raw(bias), DType::float32) *
         bias.graph().reals(units, {DType::float32, {std::ssize(units)}});
}

/// Adds a contraction with integer arithmetic if its types allow, and otherwise with plain
/// arithmetic.
template <class Contraction>
Value contract(Contraction op, Value x, Value weights, int channel_axis, Value bias,
               Value zero_point) {
  Graph& graph = x.graph();
  if (bias) bias = reshape(bias, {bias.size()});
  if (bias && bias.size() == 1) bias = broadcast(bias, {weights.dim(channel_axis)});
  if (is_integer_kind(x.type(), weights.type(), channel_axis, bias, op.output)) {
    return graph.apply(std::move(op), {x, weights, bias ? raw(bias) : bias, zero_point});
  }

  const bool quantised = x.type().is_quantised() || weights.type().is_quantised();
  const ElementType target = op.output.value_or(
      quantised && !is_float(x.dtype()) ? ElementType{DType::float32} : x.type().element());
  if (quantised && is_integer(target.dtype) && !target.is_quantised()) {
    unsupported("the products of {} and {} can't be summed into plain {}", x.type(), weights.type(),
                target.dtype);
  }
  op.output.reset();
  if (quantised || (is_float(x.dtype()) && is_float(weights.dtype()))) {
    const DType dtype = x.dtype() == DType::float64 ? DType::float64 : DType::float32;
    if (bias) bias = cast(real_bias(bias, x.type(), weights.type(), channel_axis), dtype);
    x = cast(dequantise(x), dtype);
    weights = cast(widened_weights(dequantise(weights)), dtype);
  }
  return requantise(graph.apply(std::move(op), {x, weights, bias, zero_point}), target);
}

int64_t saturated_product(int64_t a, int64_t b) {
  return b != 0 && a > INT64_MAX / b ? INT64_MAX : a * b;
}

}  // namespace

std::string Conv::attributes() const {
  return text("{} groups {}{}", to_text(window), groups, output_text(output));
}

SharedOp Conv::rebound(const SymIntUpdate& update) const {
  auto op = std::make_shared<Conv>(*this);
  update_padding(op->window, update);
  return op;
}

std::vector<Type> Conv::result_types(const Values& inputs) const {
  verify(window);
  Type result = check_convolution(*this, inputs);
  for (size_t axis = 0; axis < window.size(); ++axis) {
    result.shape[axis + 1] = window[axis].output_extent(result.shape[axis + 1]);
  }
  return {std::move(result)};
}

std::string ConvTranspose::attributes() const {
  return text("{} groups {}{}", to_text(window), groups, output_text(output));
}

SharedOp ConvTranspose::rebound(const SymIntUpdate& update) const {
  auto op = std::make_shared<ConvTranspose>(*this);
  update_padding(op->window, update);
  return op;
}

std::vector<Type> ConvTranspose::result_types(const Values& inputs) const {
  verify(window, true);
  Type result = check_convolution(*this, inputs);
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const SymWindowAxis& along = window[axis];
    SymInt& extent = result.shape[axis + 1];
    if (extent == 0) continue;
    extent = checked_add(checked_mul(extent - 1, along.stride),
                         along.reach() - along.before - along.after);
    require(extent >= 0, "the padding {} and {} crops more than a transposed convolution of {} has",
            along.before, along.after, inputs[0].type());
  }
  return {std::move(result)};
}

std::string MatMul::attributes() const {
  return text("a{} b{}{}", transpose_a ? "'" : "", transpose_b ? "'" : "", output_text(output));
}

std::vector<Type> MatMul::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 2, 2);
  const Value a = inputs[0];
  const Value b = inputs[1];
  require(a.rank() >= 2 && b.rank() >= 2 &&
              a.dim(transpose_a ? -2 : -1) == b.dim(transpose_b ? -1 : -2),
          "{}{} can't be multiplied by {}{}", a.type(), transpose_a ? " transposed" : "", b.type(),
          transpose_b ? " transposed" : "");
  const int channel_axis = b.rank() - (transpose_b ? 2 : 1);
  SymShape shape = broadcast_shapes({a.shape().begin(), a.shape().end() - 2},
                                    {b.shape().begin(), b.shape().end() - 2});
  shape.insert(shape.end(), {a.dim(transpose_a ? -1 : -2), b.dim(channel_axis)});
  return {Type(result_element(*this, inputs, channel_axis, output), std::move(shape))};
}

float channel_multiplier(const ElementType& x, const ElementType& weights,
                         const ElementType& output, int64_t channel) {
  return sum_multiplier(double{x.scale()} * weights.scale(channel), output.scale());
}

Value conv(Value x, Value weights, Value bias, Conv op, Value zero_point) {
  set_window_sizes(op.window, weights);
  return contract(std::move(op), x, weights, 0, bias, zero_point);
}

Value conv_transpose(Value x, Value weights, Value bias, ConvTranspose op) {
  set_window_sizes(op.window, weights);
  return contract(std::move(op), x, weights, 0, bias, {});
}

Value matmul(Value a, Value b, Value bias, MatMul op, Value zero_point) {
  require(b.rank() >= 2, "{} can't be multiplied by {}", a.type(), b.type());
  const int channel_axis = b.rank() - (op.transpose_b ? 2 : 1);
  return contract(std::move(op), a, b, channel_axis, bias, zero_point);
}

int64_t multiply_adds(const Node& node) {
  const Values& in = node.inputs;
  const auto rows = [](Value x) { return element_count(x.shape(), 0, x.rank() - 1); };
  if (node.as<Conv>()) return saturated_product(rows(node.outputs[0]), in[1].size());
  if (node.as<ConvTranspose>() || node.as<Recurrent>()) {
    return saturated_product(rows(in[0]), in[1].size());
  }
  if (const auto* matmul_op = node.as<MatMul>()) {
    return saturated_product(node.outputs[0].size(), in[0].dim(matmul_op->transpose_a ? -2 : -1));
  }
  if (const auto* attention = node.as<Attention>()) {
    return saturated_product(in[0].size() + node.outputs[0].size(), attention->readable_keys(in));
  }
  const auto* layer = node.as<PluginLayer>();
  return layer != nullptr ? multiply_adds(layer->root()) : 0;
}

}  // namespace falconet::ops
