#pragma once

#include "backends/compact_matrix.hpp"
#include "backends/cpu/compact/compact_layout.hpp"
#include "backends/weight_cache.hpp"

namespace falconet::cpu {

/// What is subtracted from a zero point to make it relative to the middle of the codes' range.
inline int32_t middle_code_of(const StoredNumbers& codes) {
  return codes.dtype == DType::int8 ? 0 : 1 << (codes.bits() - 1);
}

/// How to move a matrix from the file's arrays into that layout, and back.
Packing compact_packing_of(const CompactMatrix& matrix, const CompactLayout& layout, Isa isa);

}  // namespace falconet::cpu
