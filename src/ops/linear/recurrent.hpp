#pragma once

#include <limits>

#include "ir/graph.hpp"

namespace falconet::ops {

enum class Cell : std::uint8_t {
  /// Gates i, f, g, o: c = sigmoid(f) * c + sigmoid(i) * tanh(g), and h = sigmoid(o) * tanh(c).
  lstm,
  /// Gates z, r, n, each with a part x from the input and a part u from the state:
  /// h = (1 - sigmoid(z)) * tanh(x_n + sigmoid(r) * u_n) + sigmoid(z) * h.
  gru,
};

/// The sequential part of an ordinary float LSTM or GRU, in one direction. The input's share of the
/// gates is one MatMul beforehand. Rarer variants (peepholes, projection, other activations) are
/// unrolled into primitives where they are imported.
///
/// Inputs: that share [time, batch, gates * hidden], the recurrent weights [gates * hidden,
/// hidden], a bias for their product [gates * hidden] or absent, h [batch, hidden] and, for an
/// LSTM, c. Outputs: every h [time, batch, hidden], the last h and, for an LSTM, the last c.
struct Recurrent final : Op {
  Cell cell = Cell::lstm;
  /// Whether time runs from the last step to the first. Outputs stay at their own steps.
  bool reverse = false;
  /// Bounds an LSTM's c on both sides, as Keras's TFLite converter always asks.
  float cell_bound = std::numeric_limits<float>::infinity();

  std::string_view name() const override { return "Recurrent"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

}  // namespace falconet::ops
