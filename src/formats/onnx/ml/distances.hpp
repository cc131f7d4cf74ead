#pragma once

#include "ir/graph.hpp"

namespace falconet::onnx {

/// The squared Euclidean distances [m, n] between the rows of a [m, width] and b [n, width].
Value squared_distances(Value a, Value b);

}  // namespace falconet::onnx
