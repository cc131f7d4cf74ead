#include "formats/tflite/operator.hpp"

namespace falconet::tflite {

std::span<const OperatorEntry> pooling_operators() { return {}; }

}  // namespace falconet::tflite
