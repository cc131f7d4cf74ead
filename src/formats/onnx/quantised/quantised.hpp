#pragma once

// What the quantised operators of the default and com.microsoft domains share. In ONNX an integer
// tensor is plain, and each operator takes scales and zero points as further inputs. In the IR they
// are part of a tensor's type. So a translation attaches them to its inputs (`ops::marked`), and
// strips them from its result (`ops::raw`).

#include "formats/onnx/operators.hpp"

namespace falconet::onnx {

/// The quantised type with that scale and zero point. The zero point may be absent. If there are
/// several of either, they lie along `axis`.
ElementType element_of(DType dtype, Value scale, Value zero_point, int axis = 0);

/// The layer's input at `position`, with the next two inputs as its scale and zero point.
Value quantised_input(const LayerContext& layer, size_t position, int64_t axis = 0);

/// The result's type, from the scale at `position` and the zero point after it. Its DType is the
/// zero point's or, if that is absent, `like`'s.
ElementType quantised_output(const LayerContext& layer, size_t position, Value like);

/// (x - zero point) * scale in float32, where the last two broadcast and need not be constant.
Value dequantise_by(Value x, Value scale, Value zero_point);

/// MatMulInteger: (a - a_zero_point) * (b - b_zero_point), summed in int32. A zero point may be
/// absent, and need not be constant. It is one number, or one for each row of a or column of b.
Value integer_matmul(Value a, Value a_zero_point, Value b, Value b_zero_point);

/// A quantised tensor whose scale and zero point may be computed at run time.
struct ScaledIntegers {
  Value values;
  Value scale;
  Value zero_point;
};

/// `integer_matmul`, times both scales, plus the bias if there is one.
Value scaled_integer_matmul(const ScaledIntegers& a, const ScaledIntegers& b, Value bias);

/// QuantizeLinear, DequantizeLinear and QLinearConv, which both domains have.
Value translate_quantise_linear(const LayerContext& layer);
Value translate_dequantise_linear(const LayerContext& layer);
Value translate_qlinear_conv(const LayerContext& layer);

/// DynamicQuantizeLinear's three results: uint8 values, their scale and their zero point.
Values quantise_dynamically(Value x);

}  // namespace falconet::onnx
