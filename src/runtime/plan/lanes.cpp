#include "runtime/plan/lanes.hpp"

#include <algorithm>
#include <cstring>

namespace falconet {

void copy_lanes(const std::byte* source, Lanes from, std::byte* target, Lanes to, size_t size) {
  if (size == 0) return;
  if (from.is_dense()) from = {1, size};
  if (to.is_dense()) to = {1, size};
  const size_t read = size / from.count;
  const size_t written = size / to.count;
  for (size_t done = 0; done < size;) {
    const size_t piece = std::min(read - done % read, written - done % written);
    std::memcpy(target + done / written * to.pitch + done % written,
                source + done / read * from.pitch + done % read, piece);
    done += piece;
  }
}

}  // namespace falconet
