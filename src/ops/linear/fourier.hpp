#pragma once

// The discrete Fourier transform.

#include "ir/graph.hpp"

namespace falconet::ops {

/// Transforms float32 or float64 [..., n, 2], whose last axis holds the real and imaginary parts,
/// along the axis of extent n. Any length is allowed. The inverse transform divides by n.
struct FFT final : Op {
  bool inverse = false;

  std::string_view name() const override { return "FFT"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
};

/// Transforms along any axis but the last, whose extent is 1 for real x and 2 for complex. x is
/// first cut, or padded with zeros, to `length`. The result is complex and two-sided.
Value fft(Value x, int64_t axis, int64_t length, bool inverse);

}  // namespace falconet::ops
