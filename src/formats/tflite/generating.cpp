#include "formats/tflite/operator.hpp"

namespace falconet::tflite {

std::span<const OperatorEntry> generating_operators() { return {}; }

}  // namespace falconet::tflite
