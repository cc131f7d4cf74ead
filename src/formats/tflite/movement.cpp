#include "formats/tflite/operator.hpp"

namespace falconet::tflite {

std::span<const OperatorEntry> movement_operators() { return {}; }

}  // namespace falconet::tflite
