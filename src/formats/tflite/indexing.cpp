#include "formats/tflite/operator.hpp"

namespace falconet::tflite {

std::span<const OperatorEntry> indexing_operators() { return {}; }

}  // namespace falconet::tflite
