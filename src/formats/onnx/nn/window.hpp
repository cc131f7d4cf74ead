#pragma once

// Reads the attributes that convolutions and pools share: strides, dilations, pads and auto_pad.

#include "formats/onnx/operators.hpp"
#include "ops/linear/window.hpp"

namespace falconet::onnx {

/// An attribute with `count` numbers, which are all `fallback` if it is missing.
std::vector<int64_t> integers_attribute(const LayerContext& layer, std::string_view name,
                                        size_t count, int64_t fallback);

enum class AutoPad : std::uint8_t { none, valid, same_upper, same_lower };
AutoPad auto_pad_of(const LayerContext& layer);

/// The window with kernel extents `sizes`, from `strides`, `dilations` and `pads`. If `auto_pad` is
/// set, the padding is zero, since SAME padding depends on the input.
ops::Window explicit_window(const LayerContext& layer, const SymShape& sizes);

/// The same with SAME padding worked out, for a channels-last x.
ops::Window window_over(const LayerContext& layer, Value x, const SymShape& sizes);

/// The extents of [batch, channels, spatial...] after the first two.
SymShape spatial_extents(Value x);

}  // namespace falconet::onnx
