#pragma once

// Rewrites that come before quantising an ONNX file, and leave its results as they are.

#include "falconet/model.hpp"
#include "formats/onnx/editable_model.hpp"

namespace falconet::quantiser {

/// DequantizeLinear has a scale for each channel from this opset on.
constexpr int64_t per_channel_opset = 13;

/// Respells the nodes of an older opset for `per_channel_opset`. `model` is the form's own, and the
/// form must have no float16. Throws Error for the few operators that have no such spelling.
void raise_opset(onnx::EditableModel& form, const Model& model);

/// Makes a float16 model compute in float32. If `keeps_ports`, Casts keep its inputs and outputs
/// float16.
void widen_float16(onnx::EditableModel& form, bool keeps_ports);

/// Folds each batch normalisation, and each constant scale or shift of the channels, into the
/// convolution or Gemm before it. Otherwise it would cost a second rounding and a kernel of its
/// own. `fed` is as for `constants_of`.
void fold_into_weights(onnx::EditableModel& form, const std::vector<std::string>& fed);

}  // namespace falconet::quantiser
