#pragma once

// LSTM layers with all of TensorFlow Lite's variants, in float and quantised types.

#include <cmath>
#include <optional>

#include "ops/elementwise/nonlinearity.hpp"

namespace falconet::ops {

/// An LSTM's parameters and options. The parameters stack the gates in the order input, forget,
/// cell, output. Each is float or quantised, and is used as the real numbers that it represents.
/// Only `input` and `recurrent` are required.
struct Lstm {
  Value input;       ///< [gates * cells, features]
  Value recurrent;   ///< [gates * cells, outputs]
  Value bias;        ///< [gates * cells]
  Value peephole;    ///< [(gates - 1) * cells], as the cell gate has none
  Value layer_norm;  ///< [gates * cells]: scales each normalised gate, before the bias
  /// x * transpose(weights) + bias, as floats. The bias is float, and may be absent. If both
  /// operands are 8-bit, their products are summed exactly in int32.
  Value projection;       ///< [outputs, cells]
  Value projection_bias;  ///< [outputs]

  /// Whether the input gate is 1 - forget (CIFG). The parameters then leave that gate out.
  bool coupled_gates = false;
  /// Whether a sequence is [time, batch, features] rather than [batch, time, features].
  bool time_major = false;
  /// Whether the sequence is processed from its end. Each output stays at its own time step.
  bool reverse = false;
  /// The activation of the cell gate, and of the cell state before the output gate scales it.
  Nonlinearity activation = Nonlinearity::tanh;
  /// The largest magnitudes of the cell state and of the projection. 0 means no clipping.
  float cell_clip = 0;
  float projection_clip = 0;

  /// The magnitude at which an integer LSTM saturates a gate's sum. It applies to the input's
  /// contribution, and again to the whole sum.
  float gate_bound = INFINITY;
  /// The type to which an integer LSTM quantises its hidden values before the projection.
  std::optional<ElementType> unprojected;
};

/// Runs a sequence, or one time step if x is [batch, features], from the states h [batch, outputs]
/// and c [batch, cells]. Returns the h of every time step, then the last h and the last c. A
/// quantised state is requantised at each time step, so the results don't depend on how a sequence
/// is split into runs.
Values lstm(Value x, Value h, Value c, const Lstm& layer);

/// x by the transposed weights, plus a float bias that may be absent, as floats. Products of 8-bit
/// operands are summed exactly.
Value project(Value x, Value weights, Value bias = {});

/// Unrolls a recurrence. It calls `step` for each slice along the first (time) axis of `sequence`,
/// and stacks the results. `like` is the type of one result, which is needed if the sequence is
/// empty.
Value for_each_step(Value sequence, bool reverse, const Type& like,
                    const std::function<Value(Value slice)>& step);

}  // namespace falconet::ops
