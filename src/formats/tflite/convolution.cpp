#include "formats/tflite/operator.hpp"

namespace falconet::tflite {

std::span<const OperatorEntry> convolution_operators() { return {}; }

}  // namespace falconet::tflite
