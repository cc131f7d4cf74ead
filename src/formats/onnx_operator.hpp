#pragma once

// One ONNX operator without a file, for the Builder.

#include "falconet/attributes.hpp"
#include "ir/imported_model.hpp"

namespace falconet {

/// The translation of `op_type`, such as "Conv" or "com.microsoft.Gelu", or an empty one if
/// Falconet lacks it. An `opset` of 0 means the domain's newest. Where a file's unknown attribute
/// gives a notice, here it is an error, since it is probably misspelt.
Translation onnx_translation(std::string_view op_type, const AttributeMap& attributes,
                             size_t output_count, int64_t opset);

}  // namespace falconet
