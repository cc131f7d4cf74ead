#pragma once

#include <cstddef>

namespace falconet::testing {

/// SIMDe's `dpbusd` on vectors of 32 or 64 bytes.
void emulate_dot_products(void* sums, const void* a, const void* b, size_t bytes);

}  // namespace falconet::testing
