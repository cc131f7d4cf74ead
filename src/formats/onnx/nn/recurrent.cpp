// RNN, GRU and LSTM. An LSTM or GRU with the default activations and no rare options becomes one
// ops::Recurrent, which has a fused kernel. Any other layer is unrolled over time.

#include "ops/linear/recurrent.hpp"

#include <algorithm>
#include <cmath>

#include "formats/onnx/shared_translations.hpp"
#include "ir/compact_tensor.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// The operands of one direction of a layer, with the gates in ONNX's order.
struct Direction {
  const LayerContext& layer;
  bool reverse = false;
  int64_t hidden = 0;
  /// [time, batch, features]
  Value x;
  Value weights;
  Value recurrent_weights;
  /// The two halves of B, Wb and Rb. Either both are absent, or neither.
  Value bias;
  Value recurrent_bias;
  Value peepholes;
  /// Absent if every sequence has the full length.
  Value lengths;
  /// The initial h and, for an LSTM, the initial c.
  Values initial;
  std::span<const NamedActivation> activations;
  double bound = layer.real("clip", HUGE_VALF);

  Value gate(Value gates, int index, int axis = -1) const {
    return gates ? slice(gates, axis, {index * hidden, hidden}) : gates;
  }
  Value activate(int index, Value sum) const {
    return activations[index](clamp(sum, -bound, bound));
  }
  /// Whether the activations, clipping and sequence lengths are those that ops::Recurrent
  /// implements.
  bool suits_fused_kernel() const {
    const auto is_tanh = [](const NamedActivation& one) { return one.name() == "Tanh"; };
    return !lengths && !layer.has("clip") && activations[0].name() == "Sigmoid" &&
           std::ranges::all_of(activations.subspan(1), is_tanh);
  }
  Value both_biases() const { return bias ? bias + recurrent_bias : bias; }
};

/// x * weights^T + bias
Value project(Value x, Value weights, Value bias = {}) {
  MatMul op;
  op.transpose_b = true;
  return matmul(x, weights, bias, op);
}

/// Unrolls a layer over time. `projected` is X * W^T + bias for all time steps. `step` takes one
/// time step of that and the state, and returns the next state. The results are h for all time
/// steps, and then the final state. Past a sequence's length, its output is zero and its state
/// stays the same.
Values unroll(const Direction& direction, Value projected,
              const std::function<Values(Value, const Values&)>& step) {
  Values state = direction.initial;
  Values outputs = unstack(projected, 0);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const size_t time = direction.reverse ? outputs.size() - 1 - i : i;
    Values next = step(outputs[time], state);
    outputs[time] = next[0];
    if (direction.lengths) {
      const Value live =
          map(Scalar::less,
              {scalar_like(direction.lengths, static_cast<double>(time)), direction.lengths});
      outputs[time] = ops::select(live, next[0], scalar_like(next[0], 0));
      for (size_t k = 0; k < next.size(); ++k) next[k] = ops::select(live, next[k], state[k]);
    }
    state = std::move(next);
  }
  const Value all =
      outputs.empty() ? slice(projected, 2, {0, direction.hidden}) : stack(outputs, 0);
  state.insert(state.begin(), all);
  return state;
}

Values fused(const Direction& direction, Cell cell, Values inputs) {
  auto op = std::make_shared<Recurrent>();
  op->cell = cell;
  op->reverse = direction.reverse;
  inputs.insert(inputs.end(), direction.initial.begin(), direction.initial.end());
  return direction.layer.graph.add(std::move(op), std::move(inputs));
}

Values run_rnn(const Direction& direction) {
  return unroll(direction, project(direction.x, direction.weights, direction.both_biases()),
                [&](Value projected_now, const Values& state) {
                  return Values{direction.activate(
                      0, projected_now + project(state[0], direction.recurrent_weights))};
                });
}

/// The gates are in the order z (update), r (reset), h (candidate):
///
///   candidate = g(X * Wh^T + Wbh + (r . H) * Rh^T + Rbh)
///   H = (1 - z) . candidate + z . H
///
/// where "." is elementwise. With `linear_before_reset`, r instead multiplies (H * Rh^T + Rbh).
/// That is PyTorch's form, and the only one that ops::Recurrent has.
Values run_gru(const Direction& direction) {
  const Value projected = project(direction.x, direction.weights, direction.bias);
  const bool reset_after = direction.layer.flag("linear_before_reset");
  if (reset_after && direction.suits_fused_kernel()) {
    return fused(direction, Cell::gru,
                 {projected, direction.recurrent_weights, direction.recurrent_bias});
  }
  Values weights;
  Values biases;
  for (int i = 0; i < 3; ++i) {
    weights.push_back(direction.gate(direction.recurrent_weights, i, 0));
    biases.push_back(direction.gate(direction.recurrent_bias, i));
  }
  return unroll(direction, projected, [&](Value projected_now, const Values& state) {
    const Value h = state[0];
    const auto from_state = [&](int i, Value input) {
      return project(input, weights[i], biases[i]);
    };
    const Value z = direction.activate(0, direction.gate(projected_now, 0) + from_state(0, h));
    const Value r = direction.activate(0, direction.gate(projected_now, 1) + from_state(1, h));
    const Value from_hidden = reset_after ? r * from_state(2, h) : from_state(2, r * h);
    const Value candidate = direction.activate(1, direction.gate(projected_now, 2) + from_hidden);
    return Values{(1 - z) * candidate + z * h};
  });
}

/// Reorders an LSTM's gates from ONNX's i, o, f, g to ops::Recurrent's i, f, g, o.
Value reordered(Value rows) {
  if (!rows) return rows;
  // A compact form survives only the Concat. A folded Gather is what can be undone, so that the
  // packed weights replace the file's.
  if (compact_form_of(rows) == nullptr) {
    const Value order = rows.graph().integers({0, 2, 3, 1}, {DType::int32, {4}});
    return reshape(gather(reshape(rows, {4, rows.size() / 4}), order, 0), rows.shape());
  }
  const Values gates = split(rows, 0, SymShape(4, rows.dim(0) / 4));
  return concat({gates[0], gates[2], gates[3], gates[1]}, 0);
}

/// C = f . C + i . g, and H = o . tanh(C), elementwise. With `input_forget`, f is 1 - i. Peepholes
/// add a multiple of the old C to i and f, and of the new C to o.
Values run_lstm(const Direction& direction) {
  const bool coupled = direction.layer.flag("input_forget");
  if (direction.suits_fused_kernel() && !direction.peepholes && !coupled) {
    const Value projected =
        project(direction.x, reordered(direction.weights), reordered(direction.both_biases()));
    return fused(direction, Cell::lstm, {projected, reordered(direction.recurrent_weights), {}});
  }
  return unroll(
      direction, project(direction.x, direction.weights, direction.both_biases()),
      [&](Value projected_now, const Values& state) {
        const Value gates = projected_now + project(state[0], direction.recurrent_weights);
        const auto gate = [&](int i, Value c) {
          const Value sum = direction.gate(gates, i);
          return direction.activate(
              0, direction.peepholes ? sum + direction.gate(direction.peepholes, i) * c : sum);
        };
        const Value input = gate(0, state[1]);
        const Value kept = (coupled ? 1 - input : gate(2, state[1])) * state[1];
        const Value c = kept + input * direction.activate(1, direction.gate(gates, 3));
        const Value output = gate(1, c);
        return Values{output * direction.activations[2](c), c};
      });
}

/// What differs among RNN, GRU and LSTM.
struct CellKind {
  int gates;
  int states;
  std::vector<std::string> activations;
  Values (*run)(const Direction&);
};

/// The activations of each direction in turn. Only an activation that takes a parameter uses up an
/// item of `activation_alpha` or `activation_beta`.
std::vector<NamedActivation> activations_of(const LayerContext& layer, const CellKind& kind,
                                            size_t directions) {
  std::vector<std::string> names = layer.strings("activations", kind.activations);
  const size_t each = kind.activations.size();
  require(names.size() == each || names.size() == 2 * each,
          "there are {} activations, but each direction needs {}", names.size(), each);
  const std::array lists{layer.reals("activation_alpha"), layer.reals("activation_beta")};
  std::array<size_t, 2> used{};
  std::vector<NamedActivation> activations;
  for (size_t i = 0; i < each * directions; ++i) {
    NamedActivation& activation = activations.emplace_back(names[i % names.size()]);
    for (int k = 0; k < activation.parameter_count(); ++k) {
      if (used[k] < lists[k].size()) activation.parameters[k] = lists[k][used[k]++];
    }
  }
  return activations;
}

/// The sequence lengths as [batch, 1], or absent if every sequence is known to have the full
/// length.
Value lengths_of(Value lengths, Value x) {
  if (!lengths) return lengths;
  const Value column = reshape(lengths, {x.dim(1), 1});
  const bool full =
      lengths.is_constant() && std::ranges::count(lengths.integers(), x.dim(0)) == x.dim(1);
  return full ? Value() : column;
}

/// The inputs are X, W, R, B, sequence_lens, initial_h and, for an LSTM, initial_c and P.
Values recurrent_layer(const LayerContext& layer, const CellKind& kind, Value weights,
                       Value recurrent_weights) {
  enum TimeOrder : uint8_t { forward, backward, both };
  const TimeOrder time_order = layer.choice<TimeOrder>(
      "direction", {{"forward", forward}, {"reverse", backward}, {"bidirectional", both}});
  const int directions = time_order == both ? 2 : 1;
  const auto time_major = [&](Value x) {
    return x && layer.flag("layout") ? transpose(x, {1, 0, 2}) : x;
  };
  const Value x = widened(time_major(layer.input(0)));
  const int64_t hidden = layer.integer("hidden_size", recurrent_weights.dim(-1));
  const int64_t width = checked_mul(kind.gates, hidden);
  require(x.rank() == 3 && hidden > 0 && hidden == recurrent_weights.dim(-1),
          "a layer of {} units can't run on {} with the recurrent weights {}", hidden, x.type(),
          recurrent_weights.type());
  const std::vector<NamedActivation> activations = activations_of(layer, kind, directions);

  std::vector<Values> results(1 + kind.states);
  for (int i = 0; i < directions; ++i) {
    const auto part = [&](Value all, const char* role, SymShape shape) {
      if (!all) return all;
      shape.insert(shape.begin(), directions);
      require(all.shape() == shape, "{} is {}, but needs the shape {}", role, all.type(), shape);
      return cast(take(all, 0, i), x.dtype());
    };
    Direction direction{layer, time_order == backward || i == 1, hidden, x};
    direction.weights = part(weights, "W", {width, x.dim(2)});
    direction.recurrent_weights = part(recurrent_weights, "R", {width, hidden});
    if (const Value biases = part(layer.input(3), "B", {2 * width})) {
      direction.bias = slice(biases, 0, {0, width});
      direction.recurrent_bias = slice(biases, 0, {width, width});
    }
    direction.lengths = lengths_of(layer.input(4), x);
    for (int k = 0; k < kind.states; ++k) {
      const Value given =
          part(time_major(layer.input(5 + k)), "an initial state", {x.dim(1), hidden});
      direction.initial.push_back(given ? given
                                        : filled(layer.graph, {x.dtype(), {x.dim(1), hidden}}, 0));
    }
    direction.peepholes = part(layer.input(7), "P", {3 * hidden});
    direction.activations =
        std::span(activations).subspan(i * kind.activations.size(), kind.activations.size());
    const Values outputs = kind.run(direction);
    for (size_t k = 0; k < outputs.size(); ++k) results[k].push_back(outputs[k]);
  }

  const Value all = stack(results[0], 1);
  Values outputs{cast(layer.flag("layout") ? move_axis(all, 2, 0) : all, layer.input(0).dtype())};
  for (int k = 1; k <= kind.states; ++k) {
    outputs.push_back(cast(time_major(stack(results[k], 0)), layer.input(0).dtype()));
  }
  return outputs;
}

}  // namespace

Values lstm(const LayerContext& layer, Value weights, Value recurrent_weights) {
  return recurrent_layer(layer, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, run_lstm}, weights,
                         recurrent_weights);
}

OperatorTable recurrent_operators() {
  return {
      {"GRU",
       [](const LayerContext& layer) {
         return recurrent_layer(layer, {3, 1, {"Sigmoid", "Tanh"}, run_gru}, layer.input(1),
                                layer.input(2));
       }},
      {"LSTM",
       [](const LayerContext& layer) { return lstm(layer, layer.input(1), layer.input(2)); }},
      {"RNN",
       [](const LayerContext& layer) {
         return recurrent_layer(layer, {1, 1, {"Tanh"}, run_rnn}, layer.input(1), layer.input(2));
       }},
  };
}

}  // namespace falconet::onnx
