#pragma once

// Helpers for the formats that declare each tensor's type and quantisation: TFLite and Arm NN.

#include <optional>

#include "ir/graph.hpp"

namespace falconet::formats {

/// Weights whose scale is 0, as in a pruned channel, stand for zeros. A type's scale must be
/// positive, so they get this one, which is small enough to have the same effect.
constexpr float negligible_scale = 1e-20F;

/// What a translation returns, which converts from one Value or several.
struct Results {
  Results(Value value) : values{value} {}                  // NOLINT(google-explicit-constructor)
  Results(Values several) : values(std::move(several)) {}  // NOLINT(google-explicit-constructor)

  Values values;
};

/// Dequantises x if it is quantised. Arithmetic ignores a scale on integers of more than
/// 16 bits, so those stay plain integers.
Value real_values(Value x);

/// Gives x that element type. If the DType is the same, the bytes are kept and only the scale and
/// zero point change, as in the operators that only move data. Otherwise x is converted.
Value coerce_to(Value x, const ElementType& element);

/// Like `coerce_to`, but it requantises between two scales, and so keeps the real numbers rather
/// than the bytes.
Value rescale(Value x, const ElementType& element);

/// The `output` to give an op such as Conv: the element type if it is quantised in 8 or 16 bits,
/// and otherwise nothing.
std::optional<ElementType> if_quantised(const ElementType& element);

}  // namespace falconet::formats
