#include "formats/tflite/operator.hpp"

namespace falconet::tflite {

std::span<const OperatorEntry> recurrent_operators() { return {}; }

}  // namespace falconet::tflite
