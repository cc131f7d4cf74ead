#include "runtime/device_pool.hpp"

namespace falconet {
namespace {

bool is_free(const DeviceBuffer& block) { return block.use_count() == 1 && !block->is_lent(); }

}  // namespace

DeviceBuffer DevicePool::take(size_t size) {
  for (auto [it, end] = blocks_.equal_range(size); it != end; ++it) {
    if (is_free(it->second)) return it->second;
  }
  // Replacing every state needs as many spare bytes as are in use. Any more are left over from
  // other shapes.
  size_t in_use = 0;
  for (const auto& [bytes, block] : blocks_) in_use += is_free(block) ? 0 : bytes;
  trim(in_use);
  DeviceBuffer block =
      std::make_shared<const DeviceBlock>(DeviceBlock{placement_.first().allocate(size)});
  return blocks_.emplace(size, std::move(block))->second;
}

void DevicePool::trim(size_t spare_bytes) {
  // The smallest blocks are the last to be kept, since a cache outgrows its blocks in that order.
  for (auto it = blocks_.end(); it != blocks_.begin();) {
    if (!is_free((--it)->second)) continue;
    if (it->first <= spare_bytes) {
      spare_bytes -= it->first;
    } else {
      it = blocks_.erase(it);
    }
  }
}

}  // namespace falconet
