#pragma once

#include "ir/graph.hpp"
#include "ops/linear/window.hpp"

namespace falconet::tflite {

/// A window as TFLite describes it, whose padding follows from the extents that it slides over.
struct Sliding {
  ops::Window window;
  /// SAME padding, or else VALID.
  bool same = false;
  /// Whether an input that is smaller than the window is an error, rather than an empty result.
  bool must_fit = false;

  /// Takes the window's sizes from weights of [output channels, window..., input channels].
  Sliding sized_by(Value weights) const;

  /// The window, padded for an input of that shape: [batch, spatial..., channels].
  ops::Window over(const Shape& input) const;
};

/// Whether the schema's Padding is SAME.
bool is_same_padding(int code);

/// The same for the C API's, which custom operators use.
bool is_same_struct_padding(int64_t code);

}  // namespace falconet::tflite
