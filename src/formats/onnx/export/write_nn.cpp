// Exports Conv, ConvTranspose, MatMul and Recurrent. A quantised op is written as the float
// operator between DequantizeLinear and QuantizeLinear (QDQ), which runtimes fold back into integer
// arithmetic.

#include <algorithm>
#include <numeric>

#include "formats/onnx/export/export_context.hpp"
#include "formats/onnx/export/write_window.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/linear/recurrent.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx::writer {
namespace {

using namespace ops;

/// Whether a Conv or MatMul outputs its int32 accumulators, rather than requantising them.
bool outputs_accumulators(const std::optional<ElementType>& output) {
  return output && !output->is_quantised();
}

/// An operand of a Conv or MatMul as floats. Where the result is quantised, a plain integer operand
/// has the scale 1.
OnnxValue float_operand(const ExportContext& context, Value value) {
  if (!context.output().type().is_quantised() || value.type().is_quantised()) {
    return context.real_value(value);
  }
  return context.target.cast(context.raw_value(value), DType::float32);
}

/// A bias as int32, which DequantizeLinear needs, or an absent value if it might not fit. Layers
/// with int16 activations have int64 biases, which nearly always do.
OnnxValue as_int32(OnnxValue bias, Value value) {
  if (value.dtype() == DType::int32) return bias;
  if (!value.is_constant()) return {};
  const std::vector<int64_t> numbers = value.integers();
  if (std::ranges::min(numbers) < INT32_MIN || std::ranges::max(numbers) > INT32_MAX) return {};
  OnnxValue narrow = integers(numbers, {DType::int32, value.shape()});
  narrow.name = std::move(bias.name);
  return narrow;
}

/// The bias as floats. The scale of an integer bias is the input's scale times the weights'.
OnnxValue real_bias(const ExportContext& context) {
  const Value bias = context.input(2);
  if (!bias || !context.output().type().is_quantised()) return context.raw_value(bias, "bias");
  const Type& weights = context.input(1).type();
  Quantisation units;
  for (int64_t i = 0; i < (weights.is_per_axis() ? bias.size() : SymInt(1)); ++i) {
    units.scales.push_back(context.input(0).type().scale() * weights.scale(i));
    units.zero_points.push_back(0);
  }
  if (const OnnxValue narrow = as_int32(context.raw_value(bias, "bias"), bias)) {
    // This bypasses `share`, which would refuse a pruned channel's scale where it underflows to
    // zero.
    const ElementType element{DType::int32, std::make_shared<const Quantisation>(std::move(units))};
    return dequantise_linear(context.target, narrow, element);
  }
  const OnnxValue scales = reals({units.scales.begin(), units.scales.end()},
                                 {DType::float32, {std::ssize(units.scales)}});
  return context.target.add(
      "Mul", {context.target.cast(context.raw_value(bias, "bias"), DType::float32), scales});
}

/// The input, weights and bias as floats. The op's fourth input is a zero point computed at run
/// time.
OnnxValues real_operands(const ExportContext& context, Value weights) {
  if (context.input(3)) unsupported("its zero point is computed, and its result quantised");
  return {float_operand(context, context.input(0)), float_operand(context, weights),
          real_bias(context)};
}

OnnxValue zero_points_of(const Type& type) {
  if (!is_8_bit(type.dtype)) unsupported("ONNX has no integer products of {}", type.dtype);
  if (!type.is_quantised()) return {};
  const std::vector<int32_t>& zeros = type.quantisation->zero_points;
  return integers({zeros.begin(), zeros.end()},
                  {type.dtype, type.is_per_axis() ? Shape{std::ssize(zeros)} : Shape{}});
}

/// The operands of ConvInteger or MatMulInteger.
OnnxValues integer_operands(const ExportContext& context, Value weights) {
  const OnnxValue fixed = zero_points_of(context.input(0).type());
  return {
      context.raw_value(context.input(0)), context.raw_value(weights),
      context.input(3) ? context.target.reshape(context.raw_value(context.input(3)), {}) : fixed,
      zero_points_of(weights.type())};
}

/// Adds the bias, if there is one, along the channel axis, which `spatial_axes` more axes follow.
OnnxValue plus_integer_bias(const ExportContext& context, OnnxValue sums, size_t spatial_axes) {
  if (!context.input(2)) return sums;
  Shape shape(spatial_axes + 1, 1);
  shape[0] = context.input(2).size();
  const OnnxValue bias =
      context.target.cast(context.raw_value(context.input(2), "bias"), DType::int32);
  return context.target.add("Add", {std::move(sums), context.target.reshape(bias, shape)});
}

OnnxValues convolution_operands(const ExportContext& context) {
  if (!is_float(context.output().dtype()) && !context.output().type().is_quantised()) {
    unsupported("ONNX has no convolution of {}", context.input(0).dtype());
  }
  return real_operands(context, context.input(1));
}

Shape last_two_swapped(int rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[rank - 2], order[rank - 1]);
  return order;
}

}  // namespace

OnnxValues write(const ExportContext& context, const Conv& op) {
  const bool is_integer = outputs_accumulators(op.output);
  OnnxValues in =
      is_integer ? integer_operands(context, context.input(1)) : convolution_operands(context);
  std::optional<OnnxAttributes> attributes = window_attributes(op.window, context.input(0).shape());
  if (!attributes) {
    in[0] = padded(context.target, in[0], op.window, is_integer ? in[2] : OnnxValue());
    attributes = fixed_window_attributes(without_padding(op.window));
  }
  (*attributes)["group"] = op.groups;
  OnnxValue sums = context.target.add(is_integer ? "ConvInteger" : "Conv", in, *attributes);
  return {is_integer ? plus_integer_bias(context, std::move(sums), op.window.size())
                     : context.to_result_type(std::move(sums))};
}

OnnxValues write(const ExportContext& context, const ConvTranspose& op) {
  OnnxAttributes attributes = fixed_window_attributes(op.window);
  attributes["group"] = op.groups;
  Shape extra;
  for (const WindowAxis axis : op.window) extra.push_back(std::max<int64_t>(-axis.after, 0));
  attributes["output_padding"] = extra;
  return {context.to_result_type(
      context.target.add("ConvTranspose", convolution_operands(context), std::move(attributes)))};
}

OnnxValues write(const ExportContext& context, const MatMul& op) {
  const bool is_real = is_float(context.output().dtype()) || context.output().type().is_quantised();
  if (is_real && context.output().rank() == 2) {
    return {context.to_result_type(
        context.target.add("Gemm", real_operands(context, context.input(1)),
                           {{"transA", op.transpose_a}, {"transB", op.transpose_b}}))};
  }
  Value b = context.input(1);
  const bool folds = op.transpose_b && b.is_constant();
  if (folds) b = transpose(b, last_two_swapped(b.rank()));
  OnnxValues in =
      outputs_accumulators(op.output) ? integer_operands(context, b) : real_operands(context, b);
  for (const int i : {0, 1}) {
    if (i == 0 ? !op.transpose_a : !op.transpose_b || folds) continue;
    in[i] = context.target.add("Transpose", {in[i]},
                               {{"perm", last_two_swapped(context.input(i).rank())}});
  }
  if (outputs_accumulators(op.output)) {
    return {plus_integer_bias(context, context.target.add("MatMulInteger", in), 0)};
  }
  const OnnxValue matmul_result = context.target.add("MatMul", {in[0], in[1]});
  return {context.to_result_type(in[2] ? context.target.add("Add", {matmul_result, in[2]})
                                       : matmul_result)};
}

OnnxValues write(const ExportContext& context, const Recurrent& op) {
  const bool is_lstm = op.cell == Cell::lstm;
  OnnxAttributes attributes{{"hidden_size", context.output().dim(-1)},
                            {"direction", op.reverse ? "reverse" : "forward"}};
  if (!is_lstm) attributes["linear_before_reset"] = 1;
  return context.target.add(
      is_lstm ? "LSTM" : "GRU",
      {context.raw_value(context.input(0)), context.raw_value(context.input(1)),
       context.raw_value(context.input(2), "recurrent_weight"),
       context.raw_value(context.input(3), "bias"), OnnxValue(),
       context.raw_value(context.input(4), "initial_h"),
       context.raw_value(context.input(5), "initial_c")},
      std::move(attributes), is_lstm ? 3 : 2);
}

}  // namespace falconet::onnx::writer
