#pragma once

// The window of a convolution or a pool, as TFLite's options describe it.

#include "ir/graph.hpp"
#include "ops/linear/window.hpp"

namespace falconet::tflite {

/// A window whose padding is still SAME or VALID, since the amounts depend on the input's extents.
struct WindowOptions {
  ops::Window window;
  /// SAME padding, or else VALID.
  bool same = false;
  /// Whether an input that is smaller than the window is an error, rather than an empty result.
  bool must_fit = false;

  /// Takes the window's sizes from weights of [output channels, window..., input channels].
  WindowOptions sized_by(Value weights) const;

  /// The window, padded for an input of that shape: [batch, spatial..., channels].
  ops::Window over(const SymShape& input) const;
};

/// Whether the schema's Padding is SAME.
bool is_same_padding(int code);

/// The same for the C API's TfLitePadding, which custom operators use, and which is numbered from
/// 1.
bool is_same_struct_padding(int64_t code);

}  // namespace falconet::tflite
