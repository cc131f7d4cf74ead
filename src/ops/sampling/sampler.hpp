#pragma once

// Interpolates an image with Gathers and Maps. GridSample and RoiAlign decompose into this.

#include "ir/graph.hpp"

namespace falconet::ops {

/// One tap of an interpolation filter along one axis. `position` holds whole numbers, in any type.
/// An absent `weight` means 1.
struct Tap {
  Value position;
  Value weight;
};
using Taps = std::vector<Tap>;

/// The two or the four taps that interpolate at a coordinate.
Taps linear_taps(Value coordinate);
Taps cubic_taps(Value coordinate);

class Sampler {
 public:
  /// x is [batch, spatial..., channels], and counts as zero outside.
  explicit Sampler(Value x);

  /// `taps` has a list for each spatial axis. For each way to choose one tap from every list, such
  /// as the four corners in bilinear interpolation, this returns the pixel there times the weights.
  /// Positions and weights broadcast to some [batch, points...], and each result is [batch,
  /// points..., channels].
  Values terms(const std::vector<Taps>& taps) const;
  /// The sum of `terms`, which is the interpolated value.
  Value sum(const std::vector<Taps>& taps) const;

 private:
  SymShape extents_;
  /// [batch, positions + 1, channels]. The extra position holds zeros, and taps outside read it.
  Value pixels_;
};

}  // namespace falconet::ops
