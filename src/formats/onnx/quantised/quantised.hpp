#pragma once

// ONNX's integer tensors are plain, and each operator is given their scales and zero points as
// inputs. So an operator marks its inputs as quantised, and hands its result on raw.

#include "formats/onnx/operators.hpp"

namespace falconet::onnx {

/// Reads a scale and a zero point, which may be absent, as numbers. If there are several, they lie
/// along `axis`.
ElementType element_of(DType dtype, Value scale, Value zero_point, int axis = 0);

/// The node's input at `position`, marked with the scale and zero point that follow it.
Value quantised_input(const Site& n, size_t position, int64_t axis = 0);

/// The ElementType given by the scale at `position` and the zero point after it, which also gives
/// its DType. Without that, the DType is `like`'s.
ElementType quantised_output(const Site& n, size_t position, Value like);

/// (x - zero point) * scale in float32, where the last two broadcast and need not be constant.
Value dequantise_by(Value x, Value scale, Value zero_point);

/// The int32 sums of (a - its zero point) * (b - its zero point). Zero points may be absent, and
/// need not be constant. There is one in all, or one for each row of a or column of b.
Value integer_product(Value a, Value a_zero_point, Value b, Value b_zero_point);

/// Integers with parameters that may be computed in the run.
struct ScaledIntegers {
  Value values;
  Value scale;
  Value zero_point;
};

/// `integer_product`, times both scales, plus the bias if there is one.
Value scaled_product(const ScaledIntegers& a, const ScaledIntegers& b, Value bias);

Value quantise_linear(const Site& n);
Value dequantise_linear(const Site& n);
Value quantised_conv(const Site& n);

/// DynamicQuantizeLinear's three results: uint8 values, their scale and their zero point.
Values quantise_dynamically(Value x);

}  // namespace falconet::onnx
