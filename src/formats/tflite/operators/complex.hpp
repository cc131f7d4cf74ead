#pragma once

// No primitive computes on complex64, so its operators work on pairs of float32.

#include "ir/graph.hpp"

namespace falconet::tflite {

/// These two take complex64.
Value real_part(Value z);
Value imaginary_part(Value z);

/// Both parts are float32 of one shape.
Value complex_of(Value real, Value imaginary);

}  // namespace falconet::tflite
