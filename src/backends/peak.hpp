#pragma once

// Loops that show how fast the CPU can go. A device measures its own: see Backend::peak_flops.

#include <functional>
#include <vector>

#include "falconet/tensor.hpp"

namespace falconet {

/// Does some microseconds of work that waits for no memory, and returns how many operations that
/// was. Any number of threads may call it at once.
using Burst = std::function<double()>;

/// One for each way in which the cpu backend may multiply and add numbers of this type.
std::vector<Burst> cpu_bursts(DType operands);

}  // namespace falconet
