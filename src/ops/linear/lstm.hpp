#pragma once

// LSTM layers with all of TensorFlow Lite's variants, in float and quantised types.

#include <cmath>
#include <optional>

#include "ops/elementwise/nonlinearity.hpp"

namespace falconet::ops {

/// The parameters stack the gates in the order input, forget, cell, output. Each is float or
/// quantised, and stands for its real numbers. Only `input` and `recurrent` are needed.
struct Lstm {
  Value input;            ///< [gates * cells, features]
  Value recurrent;        ///< [gates * cells, outputs]
  Value bias;             ///< [gates * cells]
  Value peephole;         ///< [(gates - 1) * cells], as the cell gate has none
  Value layer_norm;       ///< [gates * cells]: scales each normalised gate, before the bias
  Value projection;       ///< [outputs, cells]
  Value projection_bias;  ///< [outputs]

  /// The input gate is 1 - forget, and is left out of the parameters.
  bool coupled_gates = false;
  /// Whether a sequence is [time, batch, features] rather than [batch, time, features].
  bool time_major = false;
  /// Whether time runs from the last step to the first. Outputs stay at their own steps.
  bool reverse = false;
  /// That of the cell gate, and of the cell state on its way out.
  Nonlinearity activation = Nonlinearity::tanh;
  /// Bounds on magnitudes. 0 means none.
  float cell_clip = 0;
  float projection_clip = 0;

  /// The range of the type in which an integer layer sums a gate, the input's share first.
  float gate_bound = INFINITY;
  /// What an integer layer rounds to before the projection.
  std::optional<ElementType> unprojected;
};

/// Runs a sequence, or one step if x is [batch, features], from h [batch, outputs] and
/// c [batch, cells]. Gives every step's h, then the last h and c. A quantised state is rounded to
/// its ElementType at each step, so that it makes no difference how a sequence is cut into runs.
Values lstm(Value x, Value h, Value c, const Lstm& layer);

/// x by the transposed weights, plus a float bias that may be absent, as floats. Products of 8-bit
/// operands are summed exactly.
Value project(Value x, Value weights, Value bias = {});

/// Walks the first axis of `shares`, and stacks what `step` gives for each. `like` is the type of
/// one result, which an empty sequence needs.
Value for_each_step(Value shares, bool reverse, const Type& like,
                    const std::function<Value(Value share)>& step);

}  // namespace falconet::ops
