// Exports Pool. A quantised one is written between DequantizeLinear and QuantizeLinear.

#include <algorithm>
#include <cmath>

#include "formats/onnx/export/export_context.hpp"
#include "formats/onnx/export/write_window.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx::writer {
namespace {

using ops::Window;

/// The attributes with `ceil_mode`, if that turns the padding of `declared` into that of `window`.
std::optional<OnnxAttributes> ceil_mode_attributes(const Window& declared, const Window& window,
                                                   const SymShape& input) {
  Window rounded = declared;
  for (size_t i = 0; i < rounded.size(); ++i) {
    // Runtimes disagree about a last window that would start in the padding, and about dilation.
    ops::SymWindowAxis& axis = rounded[i];
    if (axis.is_symbolic() || axis.after + axis.stride > axis.size || axis.dilation > 1) return {};
    axis.round_outputs_up(input[2 + i]);
  }
  if (!has_same_padding(rounded, window)) return {};
  OnnxAttributes attributes = fixed_window_attributes(declared);
  attributes["ceil_mode"] = 1;
  return attributes;
}

/// As `window_attributes`, for a pool that ignores its padding.
std::optional<OnnxAttributes> pool_attributes(const Window& window, const SymShape& input) {
  if (auto attributes = window_attributes(window, input)) return attributes;
  Window symmetric = window;
  for (ops::SymWindowAxis& axis : symmetric) axis.after = axis.before;
  return ceil_mode_attributes(symmetric, window, input);
}

OnnxValue max_pool(const ExportContext& context, const ops::Pool& op, OnnxValue x) {
  if (auto attributes = pool_attributes(op.window, context.input(0).shape())) {
    return context.target.add("MaxPool", {x}, std::move(*attributes));
  }
  const Type& type = context.input(0).type();
  const Type scalar(type.is_quantised() ? DType::float32 : type.dtype, {});
  const OnnxValue lowest = is_float(scalar.dtype)
                               ? reals({-HUGE_VAL}, scalar)
                               : integers({type.dtype == DType::int8 ? INT8_MIN : 0}, scalar);
  return context.target.add("MaxPool", {padded(context.target, x, op.window, lowest)},
                            fixed_window_attributes(without_padding(op.window)));
}

/// Averages over the whole window, and divides by the share of its taps that count.
OnnxValue average_by_mask(const ExportContext& context, const Window& counted, const Window& rest,
                          OnnxValue x) {
  OnnxGraph& target = context.target;
  const Type& type = context.input(0).type();
  const Type scalar(type.is_quantised() ? DType::float32 : type.dtype, {});
  SymShape plane = type.shape;
  plane[0] = plane[1] = 1;
  const OnnxValue one = reals({1}, scalar);
  const OnnxValue mask = target.add("Expand", {one, target.sym_vector(plane)});
  const auto average = [&](OnnxValue values, OnnxValue fill) {
    values = padded(target, padded(target, values, counted, fill), rest);
    return target.add("AveragePool", {values}, fixed_window_attributes(without_padding(rest)));
  };
  // A window with no counted tap has the sum 0, and gives 0.
  double taps = 1;
  for (const ops::SymWindowAxis& axis : rest) taps *= static_cast<double>(axis.size);
  const OnnxValue share = target.add("Max", {average(mask, one), reals({0.5 / taps}, scalar)});
  return target.add("Div", {average(x, {}), share});
}

OnnxValue average_pool(const ExportContext& context, const ops::Pool& op, OnnxValue x) {
  const SymShape& input = context.input(0).shape();
  Window counted = without_padding(op.window);
  Window rest = op.window;
  for (size_t i = 0; i < op.counted_padding.size(); ++i) {
    rest[i].before -= counted[i].before = op.counted_padding[i].first;
    rest[i].after -= counted[i].after = op.counted_padding[i].second;
  }
  const auto average = [&](OnnxValue values, OnnxAttributes attributes, bool counts_padding) {
    attributes["count_include_pad"] = counts_padding;
    return context.target.add("AveragePool", {std::move(values)}, std::move(attributes));
  };
  // `count_include_pad` counts all of the padding in an average, or none.
  const bool counts_none = op.counted_padding.empty();
  if (counts_none || has_same_padding(counted, op.window)) {
    auto attributes =
        counts_none ? pool_attributes(op.window, input) : window_attributes(op.window, input);
    if (attributes) return average(x, std::move(*attributes), !counts_none);
  }
  // Otherwise a Pad makes the part that counts real input.
  SymShape widened = input;
  for (size_t i = 0; i < counted.size(); ++i)
    widened[2 + i] += counted[i].before + counted[i].after;
  if (auto attributes = pool_attributes(rest, widened)) {
    return average(padded(context.target, x, counted), std::move(*attributes), false);
  }
  return average_by_mask(context, counted, rest, x);
}

}  // namespace

OnnxValues write(const ExportContext& context, const ops::Pool& op) {
  if (op.kind == ops::Pooling::arg_max) unsupported("it gives the positions of a pool's maxima");
  const Type& type = context.input(0).type();
  const bool is_max = op.kind == ops::Pooling::max;
  if (!type.is_quantised() && !is_float(type.dtype) && !(is_max && is_8_bit(type.dtype))) {
    unsupported("ONNX can't pool {}", type.dtype);
  }
  const auto is_dilated = [](const ops::SymWindowAxis& axis) { return axis.dilation > 1; };
  if (!is_max && std::ranges::any_of(op.window, is_dilated)) context.target.need_opset(19);
  const OnnxValue x = context.real_value(context.input(0));
  return {context.to_result_type(is_max ? max_pool(context, op, x) : average_pool(context, op, x))};
}

}  // namespace falconet::onnx::writer
