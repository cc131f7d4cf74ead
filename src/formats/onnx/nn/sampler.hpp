#pragma once

// Reads an image at coordinates that come from data.

#include "ir/graph.hpp"

namespace falconet::onnx {

/// Whole-numbered positions along one axis, of any type, and their weights, which may be absent.
struct Tap {
  Value position;
  Value weight;
};
using Taps = std::vector<Tap>;

Taps linear_taps(Value coordinate);
Taps cubic_taps(Value coordinate);

class Sampler {
 public:
  /// x is [batch, spatial..., channels], and counts as zero outside.
  explicit Sampler(Value x);

  /// For each way to choose one tap on every spatial axis, x there times the weights. Positions and
  /// weights broadcast to some [batch, points...], and each term is [batch, points..., channels].
  Values terms(const std::vector<Taps>& taps) const;
  Value sum(const std::vector<Taps>& taps) const;

 private:
  Shape extents_;
  /// [batch, positions + 1, channels], of which the last position is zero.
  Value pixels_;
};

}  // namespace falconet::onnx
