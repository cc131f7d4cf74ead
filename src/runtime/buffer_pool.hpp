#pragma once

#include <array>
#include <list>
#include <utility>

#include "base/bytes.hpp"

namespace falconet {

/// Memory for the tensors that outlast an executable: states, and what one stage hands to the next.
///
/// Sizes are rounded up to powers of two, and a block is reused only for its own size. So a run
/// that repeats an earlier one's requests allocates nothing. For one thread at a time.
class BufferPool {
  struct SizeClass;

  struct Block {
    Bytes bytes;
    size_t users = 0;
    Block* next_free = nullptr;
    SizeClass* size_class = nullptr;
    std::weak_ptr<const Bytes> loan = {};
  };

  /// The blocks of one size.
  struct SizeClass {
    Block* first_free = nullptr;
    size_t count = 0;
    size_t in_use = 0;
    /// The most that were in use at once since `reset_peak`.
    size_t peak = 0;
    /// `trim` keeps at least this many.
    size_t reserved = 0;
  };

 public:
  /// A reference-counted block of the pool, which returns to the pool when the last reference goes.
  /// A *borrowed* Buffer refers to someone else's memory instead.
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
      block_->next_free = std::exchange(block_->size_class->first_free, block_);
      --block_->size_class->in_use;
    }

    std::byte* data() const { return data_; }
    bool is_borrowed() const { return data_ != nullptr && block_ == nullptr; }
    size_t capacity() const { return block_ != nullptr ? block_->bytes.size() : 0; }

    /// Shares the block's memory with a reader on any thread, who may outlive the pool. The pool
    /// won't reuse that memory while the reader holds it. Null unless this is a block of the pool.
    std::shared_ptr<const Bytes> lend() const;
    bool is_lent() const { return block_ != nullptr && !block_->loan.expired(); }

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

  /// The bytes of all blocks, in use or free.
  size_t size() const { return size_; }

  /// Starts a new measure of the most blocks that are in use at once.
  void reset_peak();
  /// Makes the pool keep enough blocks for that peak, until `cancel_reservations`.
  void reserve_peak();
  void cancel_reservations();

  /// Frees the blocks that are beyond both the peak and the reservations.
  void trim();
  /// The bytes that `trim` would free.
  size_t surplus() const;

 private:
  std::list<Block> blocks_;
  size_t size_ = 0;
  /// By the logarithm of the size.
  std::array<SizeClass, 64> size_classes_{};
};

using Buffer = BufferPool::Buffer;

}  // namespace falconet
