#pragma once

#include <cstring>
#include <utility>

#include "base/bytes.hpp"
#include "ir/type.hpp"

namespace falconet {

/// A tensor that programs replace from step to step, such as a weight in training.
///
/// A program reads `current()` and writes `next()`, and nothing has changed until `commit()`. So no
/// output overlaps an input, and a step that went wrong is undone by not committing it. The host
/// reaches the contents only through `read` and `assign`.
class Variable {
 public:
  /// It starts as zeros.
  explicit Variable(Type type)
      : type_(std::move(type)), current_(Bytes::zeros(type_.byte_size())) {}

  const Type& type() const { return type_; }

  /// A copy of the contents.
  Bytes read() const { return Bytes::copy_of(current_.data(), current_.size()); }

  /// Takes `type().byte_size()` bytes, aligned or not.
  void assign(const std::byte* contents) {
    std::memcpy(current_.data(), contents, current_.size());
  }

  std::byte* current() const { return current_.data(); }

  /// Allocated on first use, which a variable that is only read never needs.
  std::byte* next() {
    if (next_.data() == nullptr) next_ = Bytes::allocate(current_.size());
    return next_.data();
  }

  void commit() { std::swap(current_, next_); }

 private:
  Type type_;
  Bytes current_;
  Bytes next_;
};

}  // namespace falconet
