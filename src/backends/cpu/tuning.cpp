#include "backends/cpu/tuning.hpp"

#include <algorithm>

#include "platform/cpu.hpp"

namespace falconet::cpu {

int64_t usable_l2_bytes() {
  // The size is 0 where the system doesn't know it, as on most Arm boards.
  static const int64_t bytes = std::clamp<int64_t>(platform::l2_cache_bytes(), 256 << 10, 2 << 20);
  return bytes;
}

}  // namespace falconet::cpu
