#pragma once

// How an activation's real numbers map to 8 bits.

#include <algorithm>
#include <cmath>

namespace falconet::quantiser {

/// An interval that holds 0, which padding and ReLU need to be exact.
struct Range {
  void include(const Range& other) {
    low = std::min(low, other.low);
    high = std::max(high, other.high);
  }

  float low = 0;
  float high = 0;
};

/// real = (code - zero_point) * step, for codes from 0 to 255. An int8 code is 128 less.
struct Scale {
  static Scale spanning(const Range& range) {
    // A tensor that was always zero suits any step, and kernels refuse an extreme one.
    const double span = double{range.high} - range.low;
    const double step = (span > 1e-20 ? span : 1) / 255;
    return {static_cast<float>(step), static_cast<int>(std::nearbyint(-range.low / step))};
  }

  int code_of(float real) const {
    return static_cast<int>(std::clamp(std::nearbyint(double{real} / step) + zero_point, 0., 255.));
  }
  float rounded(float real) const { return static_cast<float>(code_of(real) - zero_point) * step; }

  bool operator==(const Scale&) const = default;

  float step = 1;
  int zero_point = 0;
};

}  // namespace falconet::quantiser
