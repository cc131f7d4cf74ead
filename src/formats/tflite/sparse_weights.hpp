#pragma once

#include "formats/flatbuffer.hpp"
#include "ir/constant.hpp"
#include "ir/type.hpp"

namespace falconet::tflite {

/// The dense tensor of `type` whose stored elements are `values`. All others are zero. It validates
/// the sparse form at once, and returns a lazy constant, so that the dense weights exist only while
/// a backend packs them.
SharedConstant densified(SharedConstant values, const Type& type, const Table& sparsity);

}  // namespace falconet::tflite
