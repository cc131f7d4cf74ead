#pragma once

// The sliding window of a convolution or a pool.

#include <functional>
#include <string>
#include <vector>

#include "ir/sym_int.hpp"

namespace falconet::ops {

/// How a convolution or pooling window slides along one spatial axis. Output position `o` reads the
/// input at o * stride - before + k * dilation, for k in [0, size). Kernels use this form.
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;

  /// The window's extent in the input, from its first tap to its last, with dilation.
  int64_t reach() const { return (size - 1) * dilation + 1; }

  bool operator==(const WindowAxis&) const = default;
};

/// A WindowAxis whose padding may have formulas, as it has when it depends on the remainder of an
/// open dimension. Ops use this form. Converting one to a WindowAxis specialises its padding.
struct SymWindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  SymInt before = 0;
  SymInt after = 0;

  operator WindowAxis() const { return {size, stride, dilation, before, after}; }

  int64_t reach() const { return WindowAxis{size, stride, dilation}.reach(); }
  bool is_symbolic() const { return before.is_symbolic() || after.is_symbolic(); }

  /// How many windows fit in the padded input, which is 0 if none does.
  SymInt output_extent(SymInt input) const;

  /// Sets "SAME" padding, which gives ceil(input / stride) outputs. If the total is odd, the extra
  /// element goes after the input, or before it if `odd_before`.
  void pad_same(SymInt input, bool odd_before = false);

  /// Implements `ceil_mode`: pads the end so that a last, partial window fits, unless that window
  /// would start in the padding.
  void round_outputs_up(SymInt input);

  bool operator==(const SymWindowAxis&) const = default;
};

/// One to three axes, outermost first.
using Window = std::vector<SymWindowAxis>;

/// The part of Op::rebound that concerns a window.
void update_padding(Window& window, const std::function<void(SymInt&)>& update);

/// Throws unless sizes, strides and dilations are positive, and all numbers are below 2^31.
void verify(const Window& window, bool allow_negative_padding = false);

std::string to_text(const Window& window);

}  // namespace falconet::ops
