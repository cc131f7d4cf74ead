#include "runtime/buffer_pool.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace falconet {

Buffer BufferPool::take(size_t size) {
  constexpr size_t smallest = 64;
  const size_t logarithm = std::bit_width(std::max(size, smallest) - 1);
  Block*& free_list = free_lists_.at(logarithm);
  if (free_list == nullptr) {
    free_list = &blocks_.emplace_back(Block{Bytes::allocate(size_t{1} << logarithm)});
    free_list->free_list = &free_list;
  }
  Buffer buffer;
  buffer.block_ = std::exchange(free_list, free_list->next_free);
  buffer.block_->users = 1;
  buffer.data_ = buffer.block_->bytes.data();
  return buffer;
}

Buffer BufferPool::copy_of(const void* data, size_t size) {
  Buffer buffer = take(size);
  std::memcpy(buffer.data(), data, size);
  return buffer;
}

}  // namespace falconet
