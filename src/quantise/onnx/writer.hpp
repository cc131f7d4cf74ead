#pragma once

#include "quantise/onnx/layers.hpp"
#include "quantise/parameters.hpp"

namespace falconet::quantiser {

/// Puts the parameters into a copy of the form that `described` is the description of. Activations
/// get QuantizeLinear and DequantizeLinear pairs, and weights in blocks turn their nodes into
/// MatMulNBits and GatherBlockQuantized. `ports` is the type of 8-bit inputs and outputs.
onnx::EditableModel with_parameters(onnx::EditableModel form, const OnnxNetwork& described,
                                    const Parameters& parameters, std::optional<DType> ports);

}  // namespace falconet::quantiser
