#pragma once

// Microbenchmarks of the CPU's peak arithmetic throughput, for the roofline in a profile. A GPU
// measures its own: see Backend::peak_flops.

#include <functional>
#include <vector>

#include "falconet/tensor.hpp"

namespace falconet {

/// Does a few microseconds of arithmetic that never waits for memory, and returns the number of
/// operations that it did. Any number of threads may call it at once.
using Burst = std::function<double()>;

/// A microbenchmark for each way in which the cpu backend can multiply and add operands of this
/// type.
std::vector<Burst> cpu_bursts(DType operands);

}  // namespace falconet
