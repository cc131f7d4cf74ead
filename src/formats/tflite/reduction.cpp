#include "formats/tflite/operator.hpp"

namespace falconet::tflite {

std::span<const OperatorEntry> reduction_operators() { return {}; }

}  // namespace falconet::tflite
