#include "backends/cpu/tuning.hpp"

#include <unistd.h>

#include <algorithm>

namespace falconet::cpu {

int64_t usable_l2_bytes() {
  // Where the C library doesn't know, as on most Arm boards, it gives 0.
  static const int64_t bytes =
      std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10, 2 << 20);
  return bytes;
}

}  // namespace falconet::cpu
