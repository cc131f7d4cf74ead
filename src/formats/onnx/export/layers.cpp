// Contractions, pools and recurrent layers. A quantised one is written as the float operator
// between DequantizeLinear and QuantizeLinear, which runtimes fold back into integer arithmetic.

#include <algorithm>
#include <numeric>

#include "formats/onnx/export/site.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/linear/recurrent.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"

namespace falconet::onnx::writer {
namespace {

using namespace ops;

Shape each(const Window& window, int64_t WindowAxis::* field) {
  Shape numbers;
  for (const WindowAxis& axis : window) numbers.push_back(axis.*field);
  return numbers;
}

bool is_dilated(const Window& window) {
  return std::ranges::any_of(window, [](const WindowAxis& axis) { return axis.dilation > 1; });
}

Attributes attributes_of(const Window& window) {
  Shape pads = each(window, &WindowAxis::before);
  for (const WindowAxis& axis : window) pads.push_back(std::max<int64_t>(axis.after, 0));
  Attributes attributes{{"kernel_shape", each(window, &WindowAxis::size)},
                        {"strides", each(window, &WindowAxis::stride)},
                        {"pads", pads}};
  if (is_dilated(window)) attributes["dilations"] = each(window, &WindowAxis::dilation);
  return attributes;
}

/// Whether a contraction gives its integer sums as they are.
bool gives_sums(const std::optional<ElementType>& output) {
  return output && !output->is_quantised();
}

/// An operand of a contraction as floats. One that isn't quantised has the scale 1.
Term factor(const Site& n, Value value) {
  if (!n.output().type().is_quantised() || value.type().is_quantised()) return n.real(value);
  return n.draft.cast(n.raw(value), DType::float32);
}

/// Absent if the numbers might not fit. 16-bit layers have int64 biases, which nearly always do.
Term as_int32(Term term, Value value) {
  if (value.dtype() == DType::int32) return term;
  if (!value.is_constant()) return {};
  const std::vector<int64_t> numbers = value.integers();
  if (std::ranges::min(numbers) < INT32_MIN || std::ranges::max(numbers) > INT32_MAX) return {};
  Term narrow = integers(numbers, {DType::int32, value.shape()});
  narrow.name = std::move(term.name);
  return narrow;
}

/// An integer bias counts in units of x's scale times the weights'.
Term real_bias(const Site& n) {
  const Value bias = n.input(2);
  if (!bias || !n.output().type().is_quantised()) return n.raw(bias, "bias");
  const Type& weights = n.input(1).type();
  Quantisation units;
  for (int64_t i = 0; i < (weights.is_per_axis() ? bias.size() : 1); ++i) {
    units.scales.push_back(n.input(0).type().scale() * weights.scale(i));
    units.zero_points.push_back(0);
  }
  if (const Term narrow = as_int32(n.raw(bias, "bias"), bias)) {
    // Not `share`, which would refuse the scale of a dead channel where it underflows.
    const ElementType element{DType::int32, std::make_shared<const Quantisation>(std::move(units))};
    return dequantise_linear(n.draft, narrow, element);
  }
  const Term scales = reals({units.scales.begin(), units.scales.end()},
                            {DType::float32, {std::ssize(units.scales)}});
  return n.draft.add("Mul", {n.draft.cast(n.raw(bias, "bias"), DType::float32), scales});
}

Terms real_operands(const Site& n, Value weights) {
  if (n.input(3)) unsupported("its zero point is computed, and its result quantised");
  return {factor(n, n.input(0)), factor(n, weights), real_bias(n)};
}

Term zero_points_of(const Type& type) {
  if (!is_8_bit(type.dtype)) unsupported("ONNX has no integer products of {}", type.dtype);
  if (!type.is_quantised()) return {};
  const std::vector<int32_t>& zeros = type.quantisation->zero_points;
  return integers({zeros.begin(), zeros.end()},
                  {type.dtype, type.is_per_axis() ? Shape{std::ssize(zeros)} : Shape{}});
}

/// The operands of ConvInteger or MatMulInteger.
Terms integer_operands(const Site& n, Value weights) {
  const Term fixed = zero_points_of(n.input(0).type());
  return {n.raw(n.input(0)), n.raw(weights),
          n.input(3) ? n.draft.reshape(n.raw(n.input(3)), {}) : fixed,
          zero_points_of(weights.type())};
}

/// `spatial_axes` follow the channels.
Term plus_integer_bias(const Site& n, Term sums, size_t spatial_axes) {
  if (!n.input(2)) return sums;
  Shape shape(spatial_axes + 1, 1);
  shape[0] = n.input(2).size();
  const Term bias = n.draft.cast(n.raw(n.input(2), "bias"), DType::int32);
  return n.draft.add("Add", {std::move(sums), n.draft.reshape(bias, shape)});
}

Terms convolution(const Site& n, const char* type, Attributes attributes) {
  if (!is_float(n.output().dtype()) && !n.output().type().is_quantised()) {
    unsupported("ONNX has no convolution of {}", n.input(0).dtype());
  }
  return {n.stored(n.draft.add(type, real_operands(n, n.input(1)), std::move(attributes)))};
}

Shape last_two_swapped(int rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[rank - 2], order[rank - 1]);
  return order;
}

}  // namespace

Terms write(const Site& n, const Conv& op) {
  Attributes attributes = attributes_of(op.window);
  attributes["group"] = op.groups;
  if (!gives_sums(op.output)) return convolution(n, "Conv", std::move(attributes));
  Term sums = n.draft.add("ConvInteger", integer_operands(n, n.input(1)), std::move(attributes));
  return {plus_integer_bias(n, std::move(sums), op.window.size())};
}

Terms write(const Site& n, const ConvTranspose& op) {
  Attributes attributes = attributes_of(op.window);
  attributes["group"] = op.groups;
  Shape extra;
  for (const WindowAxis& axis : op.window) extra.push_back(std::max<int64_t>(-axis.after, 0));
  attributes["output_padding"] = extra;
  return convolution(n, "ConvTranspose", std::move(attributes));
}

Terms write(const Site& n, const MatMul& op) {
  const bool is_real = is_float(n.output().dtype()) || n.output().type().is_quantised();
  if (is_real && n.output().rank() == 2) {
    return {n.stored(n.draft.add("Gemm", real_operands(n, n.input(1)),
                                 {{"transA", op.transpose_a}, {"transB", op.transpose_b}}))};
  }
  Value b = n.input(1);
  const bool folds = op.transpose_b && b.is_constant();
  if (folds) b = transpose(b, last_two_swapped(b.rank()));
  Terms in = gives_sums(op.output) ? integer_operands(n, b) : real_operands(n, b);
  for (const int i : {0, 1}) {
    if (i == 0 ? !op.transpose_a : !op.transpose_b || folds) continue;
    in[i] = n.draft.add("Transpose", {in[i]}, {{"perm", last_two_swapped(n.input(i).rank())}});
  }
  if (gives_sums(op.output)) return {plus_integer_bias(n, n.draft.add("MatMulInteger", in), 0)};
  const Term product = n.draft.add("MatMul", {in[0], in[1]});
  return {n.stored(in[2] ? n.draft.add("Add", {product, in[2]}) : product)};
}

Terms write(const Site& n, const Pool& op) {
  if (op.kind == Pooling::arg_max) unsupported("it gives the positions of a pool's maxima");
  const Type& type = n.input(0).type();
  Term x = n.real(n.input(0));
  if (op.kind == Pooling::max &&
      (type.is_quantised() || is_float(type.dtype) || is_8_bit(type.dtype))) {
    return {n.stored(n.draft.add("MaxPool", {x}, attributes_of(op.window)))};
  }
  if (!type.is_quantised() && !is_float(type.dtype)) unsupported("ONNX can't pool {}", type.dtype);
  if (is_dilated(op.window)) n.draft.need_opset(19);

  // ONNX counts all of the padding or none. Where only some counts, that becomes part of the input.
  Window rest = op.window;
  Shape counted(2 * type.rank(), 0);
  bool counts_all = !op.counted_padding.empty();
  for (size_t i = 0; i < op.counted_padding.size(); ++i) {
    rest[i].before -= counted[2 + i] = op.counted_padding[i].first;
    rest[i].after -= counted[type.rank() + 2 + i] = op.counted_padding[i].second;
    counts_all &= rest[i].before == 0 && rest[i].after == 0;
  }
  if (!counts_all && std::ranges::max(counted) > 0) x = n.draft.add("Pad", {x, list(counted)});
  Attributes attributes = attributes_of(counts_all ? op.window : rest);
  attributes["count_include_pad"] = counts_all;
  return {n.stored(n.draft.add("AveragePool", {x}, std::move(attributes)))};
}

Terms write(const Site& n, const Recurrent& op) {
  const bool is_lstm = op.cell == Cell::lstm;
  Attributes attributes{{"hidden_size", n.output().dim(-1)},
                        {"direction", op.reverse ? "reverse" : "forward"}};
  if (!is_lstm) attributes["linear_before_reset"] = 1;
  return n.draft.add(is_lstm ? "LSTM" : "GRU",
                     {n.raw(n.input(0)), n.raw(n.input(1)), n.raw(n.input(2), "recurrent_weight"),
                      n.raw(n.input(3), "bias"), Term(), n.raw(n.input(4), "initial_h"),
                      n.raw(n.input(5), "initial_c")},
                     std::move(attributes), is_lstm ? 3 : 2);
}

}  // namespace falconet::onnx::writer
