#pragma once

// What calibration learns of one tensor. Its size doesn't depend on how much data it has seen.

#include <span>
#include <vector>

#include "quantise/scale.hpp"
#include "quantise/weights.hpp"

namespace falconet::quantiser {

enum class RangeMethod : std::uint8_t { minmax, percentile, mse };

/// Counts values in bins of equal width around 0. When a value lies beyond them, neighbouring bins
/// are merged, so one pass over the data is enough.
class Histogram {
 public:
  /// `range` holds all of `values`, which are finite.
  void add(std::span<const float> values, const Range& range);

  Range extremes() const { return extremes_; }
  /// The range that clips `100 - percentile` percent of the values at each end.
  Range percentile_range(double percentile) const;
  /// The range whose 256 levels give the least sum of squared errors, from rounding and clipping.
  Range least_error_range() const;

 private:
  void widen_to(float magnitude);
  double edge_of(int64_t bin) const;
  double squared_error(const Range& range) const;

  /// Exact zeros aren't among them, since every range holds those without error.
  std::vector<int64_t> counts_;
  int64_t zeros_ = 0;
  double bin_width_ = 0;
  Range extremes_;
};

struct ChannelStatistics {
  double sum = 0;
  double squares = 0;
  float least = INFINITY;
  float most = -INFINITY;
};

struct TensorStatistics {
  /// Returns false, and adds nothing, unless all the values are finite.
  bool add(const Tensor& tensor);

  Histogram histogram;
  /// Its count is 0 unless a contraction reads the tensor, and then `channels` is empty too.
  ChannelLayout layout;
  std::vector<ChannelStatistics> channels;
  /// How many values each channel has had.
  int64_t per_channel = 0;
  /// Whether the channels have always been the whole last axis.
  bool ends_in_channels = true;
};

}  // namespace falconet::quantiser
