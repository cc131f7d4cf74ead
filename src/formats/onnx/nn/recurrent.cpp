// RNN, GRU and LSTM. The ordinary forms become an ops::Recurrent, and the rest are unrolled.

#include "ops/linear/recurrent.hpp"

#include <algorithm>
#include <cmath>

#include "formats/onnx/nn/layers.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"

namespace falconet::onnx {
namespace {

using namespace ops;

/// One direction of a layer, with gates in ONNX's order.
struct Direction {
  const Site& n;
  bool reverse = false;
  int64_t hidden = 0;
  /// [time, batch, features]
  Value x;
  Value weights;
  Value recurrent_weights;
  /// Both are absent, or neither.
  Value bias;
  Value recurrent_bias;
  Value peepholes;
  /// Absent if every sequence has the full length.
  Value lengths;
  /// h and, for an LSTM, c.
  Values initial;
  std::span<const NamedActivation> activations;
  double bound = n.real("clip", HUGE_VALF);

  Value gate(Value gates, int index, int axis = -1) const {
    return gates ? slice(gates, axis, {index * hidden, hidden}) : gates;
  }
  Value activate(int index, Value sum) const {
    return activations[index](clamp(sum, -bound, bound));
  }
  bool is_ordinary() const {
    const auto is_tanh = [](const NamedActivation& one) { return one.name() == "Tanh"; };
    return !lengths && !n.has("clip") && activations[0].name() == "Sigmoid" &&
           std::ranges::all_of(activations.subspan(1), is_tanh);
  }
  Value both_biases() const { return bias ? bias + recurrent_bias : bias; }
};

Value project(Value x, Value weights, Value bias = {}) {
  MatMul op;
  op.transpose_b = true;
  return matmul(x, weights, bias, op);
}

/// `step` takes the input's share of the gates and the state, and gives the next state. The result
/// is every h, followed by the last state.
Values unroll(const Direction& d, Value shares,
              const std::function<Values(Value, const Values&)>& step) {
  Values state = d.initial;
  Values outputs = unstack(shares, 0);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const size_t time = d.reverse ? outputs.size() - 1 - i : i;
    Values next = step(outputs[time], state);
    outputs[time] = next[0];
    if (d.lengths) {
      const Value live =
          map(Scalar::less, {scalar_like(d.lengths, static_cast<double>(time)), d.lengths});
      outputs[time] = ops::select(live, next[0], scalar_like(next[0], 0));
      for (size_t k = 0; k < next.size(); ++k) next[k] = ops::select(live, next[k], state[k]);
    }
    state = std::move(next);
  }
  const Value all = outputs.empty() ? slice(shares, 2, {0, d.hidden}) : stack(outputs, 0);
  state.insert(state.begin(), all);
  return state;
}

Values fused(const Direction& d, Cell cell, Values inputs) {
  auto op = std::make_shared<Recurrent>();
  op->cell = cell;
  op->reverse = d.reverse;
  inputs.insert(inputs.end(), d.initial.begin(), d.initial.end());
  return d.n.graph.add(std::move(op), std::move(inputs));
}

Values run_rnn(const Direction& d) {
  return unroll(d, project(d.x, d.weights, d.both_biases()), [&](Value share, const Values& state) {
    return Values{d.activate(0, share + project(state[0], d.recurrent_weights))};
  });
}

Values run_gru(const Direction& d) {
  const Value shares = project(d.x, d.weights, d.bias);
  const bool reset_after = d.n.flag("linear_before_reset");
  if (reset_after && d.is_ordinary()) {
    return fused(d, Cell::gru, {shares, d.recurrent_weights, d.recurrent_bias});
  }
  Values weights;
  Values biases;
  for (int i = 0; i < 3; ++i) {
    weights.push_back(d.gate(d.recurrent_weights, i, 0));
    biases.push_back(d.gate(d.recurrent_bias, i));
  }
  return unroll(d, shares, [&](Value share, const Values& state) {
    const Value h = state[0];
    const auto from_state = [&](int i, Value input) {
      return project(input, weights[i], biases[i]);
    };
    const Value z = d.activate(0, d.gate(share, 0) + from_state(0, h));
    const Value r = d.activate(0, d.gate(share, 1) + from_state(1, h));
    const Value memory = reset_after ? r * from_state(2, h) : from_state(2, r * h);
    const Value fresh = d.activate(1, d.gate(share, 2) + memory);
    return Values{(1 - z) * fresh + z * h};
  });
}

/// From ONNX's order of gates, i, o, f, g, to i, f, g, o.
Value reordered(Value rows) {
  if (!rows) return rows;
  const Value order = rows.graph().integers({0, 2, 3, 1}, {DType::int32, {4}});
  return reshape(gather(reshape(rows, {4, rows.size() / 4}), order, 0), rows.shape());
}

Values run_lstm(const Direction& d) {
  const bool coupled = d.n.flag("input_forget");
  if (d.is_ordinary() && !d.peepholes && !coupled) {
    const Value shares = project(d.x, reordered(d.weights), reordered(d.both_biases()));
    return fused(d, Cell::lstm, {shares, reordered(d.recurrent_weights), {}});
  }
  return unroll(d, project(d.x, d.weights, d.both_biases()), [&](Value share, const Values& state) {
    const Value gates = share + project(state[0], d.recurrent_weights);
    const auto gate = [&](int i, Value c) {
      const Value sum = d.gate(gates, i);
      return d.activate(0, d.peepholes ? sum + d.gate(d.peepholes, i) * c : sum);
    };
    const Value input = gate(0, state[1]);
    const Value kept = (coupled ? 1 - input : gate(2, state[1])) * state[1];
    const Value c = kept + input * d.activate(1, d.gate(gates, 3));
    const Value output = gate(1, c);
    return Values{output * d.activations[2](c), c};
  });
}

struct CellKind {
  int gates;
  int states;
  std::vector<std::string> activations;
  Values (*run)(const Direction&);
};

std::vector<NamedActivation> activations_of(const Site& n, const CellKind& kind,
                                            size_t directions) {
  std::vector<std::string> names = n.strings("activations", kind.activations);
  const size_t each = kind.activations.size();
  require(names.size() == each || names.size() == 2 * each,
          "there are {} activations, but each direction needs {}", names.size(), each);
  const std::array lists{n.reals("activation_alpha"), n.reals("activation_beta")};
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

/// As [batch, 1].
Value lengths_of(Value lengths, Value x) {
  if (!lengths) return lengths;
  const Value column = reshape(lengths, {x.dim(1), 1});
  const bool full =
      lengths.is_constant() && std::ranges::count(lengths.integers(), x.dim(0)) == x.dim(1);
  return full ? Value() : column;
}

Values layer(const Site& n, const CellKind& kind, Value weights, Value recurrent_weights) {
  enum Way : uint8_t { forward, backward, both };
  const Way way = n.choice<Way>(
      "direction", {{"forward", forward}, {"reverse", backward}, {"bidirectional", both}});
  const int directions = way == both ? 2 : 1;
  const auto time_major = [&](Value x) {
    return x && n.flag("layout") ? transpose(x, {1, 0, 2}) : x;
  };
  const Value x = widened(time_major(n[0]));
  const int64_t hidden = n.integer("hidden_size", recurrent_weights.dim(-1));
  const int64_t width = checked_mul(kind.gates, hidden);
  require(x.rank() == 3 && hidden > 0 && hidden == recurrent_weights.dim(-1),
          "a layer of {} units can't run on {} with the recurrent weights {}", hidden, x.type(),
          recurrent_weights.type());
  const std::vector<NamedActivation> activations = activations_of(n, kind, directions);

  std::vector<Values> results(1 + kind.states);
  for (int i = 0; i < directions; ++i) {
    const auto part = [&](Value all, const char* role, Shape shape) {
      if (!all) return all;
      shape.insert(shape.begin(), directions);
      require(all.shape() == shape, "{} is {}, but needs the shape {}", role, all.type(), shape);
      return cast(take(all, 0, i), x.dtype());
    };
    Direction d{n, way == backward || i == 1, hidden, x};
    d.weights = part(weights, "W", {width, x.dim(2)});
    d.recurrent_weights = part(recurrent_weights, "R", {width, hidden});
    if (const Value biases = part(n[3], "B", {2 * width})) {
      d.bias = slice(biases, 0, {0, width});
      d.recurrent_bias = slice(biases, 0, {width, width});
    }
    d.lengths = lengths_of(n[4], x);
    for (int k = 0; k < kind.states; ++k) {
      const Value given = part(time_major(n[5 + k]), "an initial state", {x.dim(1), hidden});
      d.initial.push_back(given ? given : filled(n.graph, {x.dtype(), {x.dim(1), hidden}}, 0));
    }
    d.peepholes = part(n[7], "P", {3 * hidden});
    d.activations =
        std::span(activations).subspan(i * kind.activations.size(), kind.activations.size());
    const Values outputs = kind.run(d);
    for (size_t k = 0; k < outputs.size(); ++k) results[k].push_back(outputs[k]);
  }

  const Value all = stack(results[0], 1);
  Values outputs{cast(n.flag("layout") ? move_axis(all, 2, 0) : all, n[0].dtype())};
  for (int k = 1; k <= kind.states; ++k) {
    outputs.push_back(cast(time_major(stack(results[k], 0)), n[0].dtype()));
  }
  return outputs;
}

}  // namespace

Values lstm(const Site& n, Value weights, Value recurrent_weights) {
  return layer(n, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, run_lstm}, weights, recurrent_weights);
}

Rules recurrent_rules() {
  return {
      {"GRU",
       [](const Site& n) { return layer(n, {3, 1, {"Sigmoid", "Tanh"}, run_gru}, n[1], n[2]); }},
      {"LSTM", [](const Site& n) { return lstm(n, n[1], n[2]); }},
      {"RNN", [](const Site& n) { return layer(n, {1, 1, {"Tanh"}, run_rnn}, n[1], n[2]); }},
  };
}

}  // namespace falconet::onnx
