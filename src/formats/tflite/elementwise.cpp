#include "formats/tflite/operator.hpp"

namespace falconet::tflite {

std::span<const OperatorEntry> elementwise_operators() { return {}; }

}  // namespace falconet::tflite
