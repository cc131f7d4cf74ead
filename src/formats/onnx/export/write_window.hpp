#pragma once

// Writes the window of a convolution or a pool. ONNX's `pads` are plain numbers, so padding that
// has formulas needs `auto_pad`, or else a Pad of its own.

#include "formats/onnx/export/onnx_graph.hpp"
#include "ops/linear/window.hpp"

namespace falconet::onnx::writer {

/// The attributes with `pads`. This specialises any padding that has a formula.
OnnxAttributes fixed_window_attributes(const ops::Window& window);

/// The attributes for an input of this channels-first shape, or nothing if they can't express the
/// padding.
std::optional<OnnxAttributes> window_attributes(const ops::Window& window, const SymShape& input);

/// Whether the two have the same padding for every shape.
bool has_same_padding(const ops::Window& a, const ops::Window& b);

ops::Window without_padding(ops::Window window);

/// Adds the window's padding to a channels-first x. An absent `fill` means zero.
OnnxValue padded(OnnxGraph& target, OnnxValue x, const ops::Window& window, OnnxValue fill = {});

}  // namespace falconet::onnx::writer
