#pragma once

// The recurrence of a standard LSTM or GRU, as a composite that a backend may fuse.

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

/// The sequential part of a standard float LSTM or GRU, in one direction. The input's contribution
/// to the gates is computed beforehand, by one MatMul for all time steps. Rarer variants
/// (peepholes, projection, other activations) are unrolled into primitives when they are imported.
///
/// Inputs: that contribution [time, batch, gates * hidden], the recurrent weights [gates * hidden,
/// hidden], an optional recurrent bias [gates * hidden], h [batch, hidden] and, for an LSTM, c.
///
/// Outputs: every h [time, batch, hidden], the last h and, for an LSTM, the last c.
struct Recurrent final : Op {
  Cell cell = Cell::lstm;
  /// Whether the sequence is processed from its end. Each output stays at its own time step.
  bool reverse = false;
  /// An LSTM's c is clipped to this magnitude. Models that are converted from Keras to TFLite
  /// always set it.
  float cell_bound = std::numeric_limits<float>::infinity();
  /// Whether each row of h goes through RoundTo8Bits before it meets the weights.
  bool rounds_state = false;

  std::string_view name() const override { return "Recurrent"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_composite() const override { return true; }
  Values decompose(const Values& inputs) const override;
};

}  // namespace falconet::ops
