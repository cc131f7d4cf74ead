#include "ops/linear/lstm.hpp"

#include <algorithm>

#include "base/call_context.hpp"
#include "ops/elementwise/activation.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/elementwise/round_activations.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/linear/recurrent.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/normalisation.hpp"

namespace falconet::ops {
namespace {

constexpr float layer_norm_epsilon = 1e-8F;

int64_t gate_count(const Lstm& layer) { return layer.coupled_gates ? 3 : 4; }

Value clipped(Value x, float bound) { return bound > 0 ? clamp(x, -bound, bound) : x; }

bool stands_for_reals(Value x) { return is_float(x.dtype()) || x.type().is_quantised(); }

/// Checks every shape and type. x must already be time-major.
void check_operands(Value x, Value h, Value c, const Lstm& layer) {
  require(h.rank() == 2 && c.rank() == 2, "the states must have rank 2, but are {} and {}",
          h.type(), c.type());
  require(layer.cell_clip >= 0 && layer.projection_clip >= 0,
          "the clips are {} and {}, but can't be negative", layer.cell_clip, layer.projection_clip);
  require(layer.projection || !layer.projection_bias,
          "there is a bias for a projection, but no projection");
  const SymInt cells = c.dim(1);
  const SymInt outputs = layer.projection ? h.dim(1) : cells;
  const int64_t width = gate_count(layer) * cells;
  const auto expect = [&](Value value, const char* role, const SymShape& shape) {
    if (!value) return;
    require(value.shape() == shape && stands_for_reals(value),
            "with {} gates of {} cells, the {} must be float or quantised {}, and not {}",
            gate_count(layer), cells, role, shape, value.type());
  };
  expect(x, "input", x.shape());
  expect(h, "state h", {x.dim(1), outputs});
  expect(c, "state c", {x.dim(1), cells});
  expect(layer.input, "input weights", {width, x.dim(2)});
  expect(layer.recurrent, "recurrent weights", {width, outputs});
  expect(layer.bias, "bias", {width});
  expect(layer.peephole, "peepholes", {width - cells});
  expect(layer.layer_norm, "layer norm's scales", {width});
  expect(layer.projection, "projection", {outputs, cells});
  expect(layer.projection_bias, "projection's bias", {outputs});
}

/// Whether the Recurrent op can express this LSTM, so that it needn't be unrolled.
bool is_standard_lstm(const Lstm& layer, Value h, Value c) {
  return is_float(h.dtype()) && is_float(c.dtype()) && !layer.coupled_gates && !layer.peephole &&
         !layer.layer_norm && !layer.projection && layer.activation == Nonlinearity::tanh;
}

/// Adds the nodes of one time step of an LSTM that is unrolled. The layer's bias, peephole and
/// layer-norm vectors must already be floats.
class UnrolledLstm {
 public:
  UnrolledLstm(const Lstm& layer, int64_t cells) : layer_(layer), cells_(cells) {}

  /// Updates h and c. `input_gates` is the input's contribution to the gates at this time step.
  void advance(Value input_gates, Value& h, Value& c) const {
    const Value sums = input_gates + project(h, layer_.recurrent);
    const Value old_cell = dequantise(c);
    const int first = layer_.coupled_gates ? 0 : 1;
    const Value forget = sigmoid(gate(sums, first, old_cell, first));
    const Value input_gate =
        layer_.coupled_gates ? 1 - forget : sigmoid(gate(sums, 0, old_cell, 0));
    const Value candidate = activate(layer_.activation, gate(sums, first + 1));
    c = requantise(clipped(forget * old_cell + input_gate * candidate, layer_.cell_clip), c.type());

    const Value cell = dequantise(c);
    Value result =
        sigmoid(gate(sums, first + 2, cell, first + 1)) * activate(layer_.activation, cell);
    if (layer_.projection) {
      if (layer_.unprojected) result = requantise(result, *layer_.unprojected);
      result = clipped(project(result, layer_.projection, layer_.projection_bias),
                       layer_.projection_clip);
    }
    h = requantise(result, h.type());
  }

 private:
  Value part(Value stacked, int index) const {
    return slice(stacked, -1, {index * cells_, cells_});
  }

  Value gate(Value sums, int index, Value cell = {}, int peephole = 0) const {
    Value sum = part(sums, index);
    if (cell && layer_.peephole) sum = sum + part(layer_.peephole, peephole) * cell;
    if (layer_.layer_norm) {
      sum = normalise(sum, {-1}, layer_norm_epsilon) * part(layer_.layer_norm, index);
      if (layer_.bias) sum = sum + part(layer_.bias, index);
    }
    return clipped(sum, layer_.gate_bound);
  }

  const Lstm& layer_;
  int64_t cells_;
};

Values run_time_major(Value x, Value h, Value c, Lstm layer) {
  check_operands(x, h, c, layer);
  const DType dtype = x.dtype() == DType::float64 ? DType::float64 : DType::float32;
  for (Value* vector : {&layer.bias, &layer.peephole, &layer.layer_norm, &layer.projection_bias}) {
    if (*vector) *vector = cast(dequantise(*vector), dtype);
  }
  for (Value* state : {&h, &c}) {
    if (is_float(state->dtype())) *state = cast(*state, dtype);
  }
  const Value all_input_gates =
      layer.layer_norm ? project(x, layer.input)
                       : clipped(project(x, layer.input, layer.bias), layer.gate_bound);
  if (is_standard_lstm(layer, h, c)) {
    auto op = std::make_shared<Recurrent>();
    op->reverse = layer.reverse;
    op->rounds_state = dtype == DType::float32 && is_dynamic_range(layer.recurrent);
    if (layer.cell_clip > 0) op->cell_bound = static_cast<float>(layer.cell_clip);
    return x.graph().add(std::move(op),
                         {all_input_gates, cast(dequantise(layer.recurrent), dtype), {}, h, c});
  }
  const UnrolledLstm unrolled(layer, c.dim(1));
  const Value all = for_each_step(all_input_gates, layer.reverse, h.type(), [&](Value input_gates) {
    unrolled.advance(input_gates, h, c);
    return h;
  });
  return {all, h, c};
}

}  // namespace

Values lstm(Value x, Value h, Value c, const Lstm& layer) {
  require(x.rank() == 2 || x.rank() == 3, "the input must have rank 2 or 3, but is {}", x.type());
  const auto swapped = [&](Value sequence) {
    return layer.time_major ? sequence : transpose(sequence, {1, 0, 2});
  };
  Values results = run_time_major(x.rank() == 2 ? unsqueeze(x, {0}) : swapped(x), h, c, layer);
  results[0] = x.rank() == 2 ? results[1] : swapped(results[0]);
  return results;
}

Value project(Value x, Value weights, Value bias) {
  MatMul op;
  op.transpose_b = true;
  const Type& w = weights.type();
  const auto is_quantised_8_bit = [](const Type& type) {
    return is_8_bit(type.dtype) && type.is_quantised();
  };
  if (!is_quantised_8_bit(x.type()) || x.type().is_per_axis() || !is_quantised_8_bit(w) ||
      (w.is_per_axis() && w.quantisation->axis != 0)) {
    if (is_dynamic_range(weights)) x = round_to_8_bits(x, -1);
    return matmul(widened(dequantise(x)), weights, bias, op);
  }
  op.output = ElementType{DType::int32};
  const Value sums = cast(matmul(x, weights, {}, op), DType::float32);
  std::vector<double> scales = table_of<double>(weights.dim(0));
  for (int64_t i = 0; i < std::ssize(scales); ++i)
    scales[i] = double{x.type().scale()} * w.scale(i);
  const Value products = sums * x.graph().reals(scales, {DType::float32, {weights.dim(0)}});
  return bias ? products + bias : products;
}

Value for_each_step(Value sequence, bool reverse, const Type& like,
                    const std::function<Value(Value)>& step) {
  if (sequence.dim(0) == 0) {
    Type empty = like;
    empty.shape.insert(empty.shape.begin(), 0);
    return filled(sequence.graph(), empty, 0);
  }
  Values steps = unstack(sequence, 0);
  for (size_t i = 0; i < steps.size(); ++i) {
    Value& current = steps[reverse ? steps.size() - 1 - i : i];
    current = step(current);
  }
  return stack(steps, 0);
}

}  // namespace falconet::ops
