#pragma once

#include "formats/onnx/operators.hpp"
#include "ops/linear/window.hpp"

namespace falconet::onnx {

/// An attribute with `count` numbers, which are all `fallback` if it is missing.
std::vector<int64_t> numbers_of(const Site& n, std::string_view name, size_t count,
                                int64_t fallback);

enum class AutoPad : std::uint8_t { none, valid, same_upper, same_lower };
AutoPad auto_pad_of(const Site& n);

/// From `strides`, `dilations` and `pads`, without regard to `auto_pad` but for VALID.
ops::Window explicit_window(const Site& n, const Shape& sizes);

/// The same with `auto_pad` applied, for a channels-last x.
ops::Window window_over(const Site& n, Value x, const Shape& sizes);

/// The extents of [batch, channels, spatial...] after the first two.
Shape spatial_extents(Value x);

}  // namespace falconet::onnx
