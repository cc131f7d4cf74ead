#pragma once

// A layer whose operator the application has registered.

#include "formats/custom_operators.hpp"
#include "formats/tflite/operator.hpp"

namespace falconet::tflite {

/// The counterpart of an OperatorEntry's parser. `name` is the layer's.
LayerTranslation parse_custom(const CustomOperator& definition, const std::string& name,
                              const Layer& layer);

}  // namespace falconet::tflite
