#pragma once

#include <array>
#include <deque>
#include <utility>

#include "base/bytes.hpp"

namespace falconet {

/// Memory for the tensors that outlast a program: states, and what one stage hands to the next.
///
/// Sizes are rounded up to powers of two, and a block is reused only for its own size. So a run
/// that repeats an earlier one's requests allocates nothing. For one thread at a time.
class BufferPool {
  struct Block {
    Bytes bytes;
    size_t users = 0;
    Block* next_free = nullptr;
    Block** free_list = nullptr;
  };

 public:
  /// A block of the pool, which goes back when its last copy does, or else someone else's memory.
  class Buffer {
   public:
    Buffer() = default;
    static Buffer borrowed(const void* data) {
      Buffer buffer;
      buffer.data_ = static_cast<std::byte*>(const_cast<void*>(data));
      return buffer;
    }

    Buffer(const Buffer& other) : data_(other.data_), block_(other.block_) {
      if (block_ != nullptr) ++block_->users;
    }
    Buffer(Buffer&& other) noexcept
        : data_(other.data_), block_(std::exchange(other.block_, nullptr)) {}
    Buffer& operator=(Buffer other) noexcept {
      std::swap(data_, other.data_);
      std::swap(block_, other.block_);
      return *this;
    }
    ~Buffer() {
      if (block_ == nullptr || --block_->users > 0) return;
      block_->next_free = std::exchange(*block_->free_list, block_);
    }

    std::byte* data() const { return data_; }
    bool is_borrowed() const { return data_ != nullptr && block_ == nullptr; }
    size_t capacity() const { return block_ != nullptr ? block_->bytes.size() : 0; }

   private:
    friend BufferPool;

    std::byte* data_ = nullptr;
    Block* block_ = nullptr;
  };

  BufferPool() = default;
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;

  /// Uninitialised, and aligned to a cache line. The pool must outlive it.
  Buffer take(size_t size);
  Buffer copy_of(const void* data, size_t size);

 private:
  std::deque<Block> blocks_;
  /// By the logarithm of the size.
  std::array<Block*, 64> free_lists_{};
};

using Buffer = BufferPool::Buffer;

}  // namespace falconet
