#include "ops/reduction/normalisation.hpp"

#include <algorithm>
#include <cmath>

#include "ops/elementwise/logarithm.hpp"
#include "ops/elementwise/map_builder.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"
#include "ops/shape_rule.hpp"

namespace falconet::ops {
namespace {

/// Whether Softmax's 8-bit form applies to these types.
bool has_8_bit_form(const Type& x, const std::optional<ElementType>& output) {
  return is_8_bit(x.dtype) && x.is_quantised() && !x.is_per_axis() && output &&
         output->is_quantised() && !output->is_per_axis();
}

Value minus_max(Value x, int64_t axis) { return x - reduce(Reduction::max, x, {axis}, true); }

Value table_softmax(const Softmax& op, Value x, const ElementType& output) {
  Graph& graph = x.graph();
  const std::vector<int32_t> table = softmax_table(x.type().scale(), op.beta);
  const Value entries = gather(graph.integers({table.begin(), table.end()}, {DType::int64, {256}}),
                               -minus_max(cast(raw(x), DType::int32), op.axis), 0);
  const Value inverse = 0x1p62 / reduce(Reduction::sum, entries, {op.axis}, true);
  const Value multiplier = cast(inverse, DType::float32) * (1 / output.scale() * 0x1p-62F);

  MapBuilder builder(graph);
  builder.add(Scalar::quantise,
              {builder.add(Scalar::cast, {builder.read(entries)}, DType::float32),
               builder.read(multiplier), builder.literal(output.zero_point(), DType::int32)},
              output.dtype);
  return builder.finish(output.quantisation);
}

Value normalisation_input(Value x) {
  require(is_float(x.dtype()), "normalisation needs floats, but has {}", x.type());
  return widened(x);
}

}  // namespace

std::string Softmax::attributes() const {
  return text("axis {} beta {}{}", axis, beta, output_text(output));
}

std::vector<Type> Softmax::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 1);
  expect_axis(*this, axis, inputs[0]);
  const Type& x = inputs[0].type();
  require(beta > 0 && std::isfinite(beta), "Softmax's beta is {}, but must be positive", beta);
  require(output ? has_8_bit_form(x, output) : is_float(x.dtype),
          "Softmax needs floats, or 8-bit values and a quantised result, but has {}", x);
  return {Type(output.value_or(x), x.shape)};
}

Values Softmax::decompose(const Values& inputs) const {
  const Value x = inputs[0];
  if (output) return {table_softmax(*this, x, *output)};
  const Value exponentials = map(Scalar::exp, {minus_max(widened(x), axis) * beta});
  return {cast(exponentials / reduce(Reduction::sum, exponentials, {axis}, true), x.dtype())};
}

std::vector<int32_t> softmax_table(float scale, float beta) {
  std::vector<int32_t> table(256);
  for (int distance = 0; distance < 256; ++distance) {
    const double power = std::exp(-double{beta} * scale * distance);
    table[distance] = static_cast<int32_t>(std::nearbyint(0x1p22 * power));
  }
  return table;
}

Value softmax(Value x, int64_t axis, float beta, const std::optional<ElementType>& output) {
  const ElementType target = output.value_or(x.type());
  Softmax op;
  op.axis = normalise_axis(axis, x.rank());
  op.beta = beta > 0 ? beta : 1;
  if (beta > 0 && has_8_bit_form(x.type(), target)) {
    op.output = target;
    return x.graph().apply(std::move(op), {x});
  }
  const Value real = normalisation_input(dequantise(x)) * (beta > 0 ? 1 : beta);
  return requantise(x.graph().apply(std::move(op), {real}), target);
}

Value log_softmax(Value x, int64_t axis) {
  const Value shifted = minus_max(normalisation_input(x), axis);
  return cast(shifted - log_sum_of_powers(shifted, {axis}), x.dtype());
}

std::string Normalise::attributes() const {
  return text("{} epsilon {}{}", axes, epsilon, centred ? " centred" : "");
}

std::vector<Type> Normalise::result_types(const Values& inputs) const {
  expect_inputs(*this, inputs, 1);
  expect_axes(*this, axes, inputs[0]);
  require(is_float(inputs[0].dtype()), "Normalise needs floats, but has {}", inputs[0].type());
  return {inputs[0].type()};
}

Values Normalise::decompose(const Values& inputs) const {
  const std::vector<int64_t> over(axes.begin(), axes.end());
  Value x = widened(inputs[0]);
  if (centred) x = x - reduce(Reduction::mean, x, over, true);
  const Value variance = reduce(Reduction::mean, x * x, over, true);
  return {cast(x / map(Scalar::sqrt, {variance + epsilon}), inputs[0].dtype())};
}

Value normalise(Value x, const std::vector<int64_t>& axes, float epsilon, bool centred) {
  if (axes.empty()) return squeeze(normalise(unsqueeze(x, {0}), {0}, epsilon, centred), {0});
  Normalise op;
  op.axes = sorted_axes(axes, x.rank());
  op.epsilon = epsilon;
  op.centred = centred;
  return cast(x.graph().apply(std::move(op), {normalisation_input(x)}), x.dtype());
}

Value batch_norm(Value x, int64_t axis, Value scale, Value shift, Value mean, Value variance,
                 float epsilon) {
  const Value input = normalisation_input(x);
  for (Value* parameter : {&scale, &shift, &mean, &variance}) {
    require(parameter->size() == x.dim(axis), "the parameter {} doesn't suit axis {} of {}",
            parameter->type(), axis, x.type());
    *parameter = cast(reshape(*parameter, {x.dim(axis)}), input.dtype());
  }
  SymShape along(x.rank(), 1);
  along[normalise_axis(axis, x.rank())] = x.dim(axis);
  const Value factor = scale / map(Scalar::sqrt, {variance + epsilon});
  const Value offset = reshape(shift - mean * factor, along);
  return cast(input * reshape(factor, along) + offset, x.dtype());
}

Value l2_normalise(Value x, int64_t axis, float epsilon) {
  const Value input = normalisation_input(x);
  const Value length = map(Scalar::sqrt, {reduce(Reduction::sum, input * input, {axis}, true)});
  return cast(input / clamp(length, epsilon, HUGE_VAL), x.dtype());
}

Value local_response_norm(Value x, int64_t axis, int64_t before, int64_t after, float bias,
                          float alpha, float beta) {
  require(before >= 0 && after >= 0, "a window from {} back to {} on is negative", before, after);
  const Value input = normalisation_input(x);
  const int along = normalise_axis(axis, x.rank());
  const SymInt extent = x.dim(along);
  before = std::min<SymInt>(before, extent);
  after = std::min<SymInt>(after, extent);

  // An average that counts all its padding is the sum over the window's size.
  Pool window;
  window.kind = Pooling::average;
  window.window = {{.size = before + after + 1, .before = before, .after = after}};
  window.counted_padding = {{before, after}};
  const SymShape rows{element_count(x.shape(), 0, along), extent,
                      element_count(x.shape(), along + 1, x.rank())};
  const Value means = reshape(pool(reshape(input * input, rows), std::move(window)), x.shape());
  const Value base = means * (double{alpha} * static_cast<double>(before + after + 1)) + bias;
  return cast(input * map(Scalar::pow, {base, scalar_like(base, -beta)}), x.dtype());
}

}  // namespace falconet::ops
