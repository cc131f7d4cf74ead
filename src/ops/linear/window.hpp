#pragma once

// The sliding window of a convolution or a pool.

#include <string>
#include <vector>

#include "ir/sym_int.hpp"

namespace falconet::ops {

/// How a convolution or pooling window slides along one spatial axis. Output position `o` reads the
/// input at o * stride - before + k * dilation, for k in [0, size).
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;

  /// The window's extent in the input, from its first tap to its last, with dilation.
  int64_t reach() const { return (size - 1) * dilation + 1; }

  /// How many windows fit in the padded input, which is 0 if none does.
  SymInt output_extent(SymInt input) const;

  /// Sets "SAME" padding, which gives ceil(input / stride) outputs. If the total is odd, the extra
  /// element goes after the input, or before it if `odd_before`.
  void pad_same(SymInt input, bool odd_before = false);

  bool operator==(const WindowAxis&) const = default;
};

/// One to three axes, outermost first.
using Window = std::vector<WindowAxis>;

/// Throws unless sizes, strides and dilations are positive, and all numbers are below 2^31.
void verify(const Window& window, bool allow_negative_padding = false);

std::string to_text(const Window& window);

}  // namespace falconet::ops
