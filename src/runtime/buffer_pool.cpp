#include "runtime/buffer_pool.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace falconet {

std::shared_ptr<const Bytes> Buffer::lend() const {
  if (block_ == nullptr) return nullptr;
  std::shared_ptr<const Bytes> loan = block_->loan.lock();
  if (!loan) block_->loan = loan = std::make_shared<const Bytes>(block_->bytes);
  return loan;
}

Buffer BufferPool::take(size_t size) {
  constexpr size_t smallest = 64;
  const size_t logarithm = std::bit_width(std::max(size, smallest) - 1);
  SizeClass& blocks = size_classes_.at(logarithm);
  if (blocks.first_free == nullptr) {
    blocks.first_free = &blocks_.emplace_back(
        Block{.bytes = Bytes::allocate(size_t{1} << logarithm), .size_class = &blocks});
    ++blocks.count;
    size_ += size_t{1} << logarithm;
  }
  if (Block& block = *blocks.first_free; !block.loan.expired()) {
    block.bytes = Bytes::allocate(block.bytes.size());
    block.loan.reset();
  }
  blocks.peak = std::max(blocks.peak, ++blocks.in_use);
  Buffer buffer;
  buffer.block_ = std::exchange(blocks.first_free, blocks.first_free->next_free);
  buffer.block_->users = 1;
  buffer.data_ = buffer.block_->bytes.data();
  return buffer;
}

Buffer BufferPool::copy_of(const void* data, size_t size) {
  Buffer buffer = take(size);
  std::memcpy(buffer.data(), data, size);
  return buffer;
}

void BufferPool::reset_peak() {
  for (SizeClass& blocks : size_classes_) blocks.peak = blocks.in_use;
}

void BufferPool::reserve_peak() {
  for (SizeClass& blocks : size_classes_) blocks.reserved = std::max(blocks.reserved, blocks.peak);
}

void BufferPool::cancel_reservations() {
  for (SizeClass& blocks : size_classes_) blocks.reserved = 0;
}

void BufferPool::trim() {
  for (SizeClass& blocks : size_classes_) {
    for (; blocks.count > std::max(blocks.peak, blocks.reserved); --blocks.count) {
      Block* block = std::exchange(blocks.first_free, blocks.first_free->next_free);
      size_ -= block->bytes.size();
      block->size_class = nullptr;
    }
  }
  blocks_.remove_if([](const Block& block) { return block.size_class == nullptr; });
}

size_t BufferPool::surplus() const {
  size_t bytes = 0;
  for (size_t logarithm = 0; logarithm < size_classes_.size(); ++logarithm) {
    const SizeClass& blocks = size_classes_[logarithm];
    bytes += (blocks.count - std::max(blocks.peak, blocks.reserved)) << logarithm;
  }
  return bytes;
}

}  // namespace falconet
