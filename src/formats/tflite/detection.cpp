#include "formats/tflite/operator.hpp"

namespace falconet::tflite {

std::span<const OperatorEntry> detection_operators() { return {}; }

}  // namespace falconet::tflite
