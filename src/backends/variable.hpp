#pragma once

#include <cstring>
#include <utility>

#include "base/bytes.hpp"
#include "ir/type.hpp"

namespace falconet {

/// A Variable's present and next contents in a device's memory.
class DeviceCopy {
 public:
  virtual ~DeviceCopy() = default;

  virtual void send(std::span<const std::byte> contents) = 0;
  virtual void fetch(std::span<std::byte> contents) const = 0;
  /// Makes the next contents the present ones.
  virtual void swap() = 0;
};

/// A tensor that programs replace from step to step, such as a weight in training.
///
/// A program reads the present contents and writes the next, and nothing has changed until
/// `commit()`. So no output overlaps an input, and a step that went wrong is undone by not
/// committing it. The contents travel between the host and a device only when the other side asks.
class Variable {
 public:
  /// It starts as zeros.
  explicit Variable(Type type)
      : type_(std::move(type)), current_(Bytes::zeros(type_.byte_size())) {}

  const Type& type() const { return type_; }

  /// A copy of the contents.
  Bytes read() const { return Bytes::copy_of(current(), current_.size()); }

  /// Takes `type().byte_size()` bytes, aligned or not.
  void assign(const std::byte* contents) {
    std::memcpy(current_.data(), contents, current_.size());
    fresh_ = Side::host;
  }

  std::byte* current() const {
    if (fresh_ == Side::device) {
      device_copy->fetch({current_.data(), current_.size()});
      fresh_ = Side::both;
    }
    return current_.data();
  }

  /// Allocated on first use, which a variable that is only read never needs.
  std::byte* next() {
    if (next_.data() == nullptr) next_ = Bytes::allocate(current_.size());
    written_ = Side::host;
    return next_.data();
  }

  /// Brings `device_copy` up to date for a program that reads it and, if it `writes`, its next.
  void use_on_device(bool writes) {
    if (fresh_ == Side::host) device_copy->send(current_.span());
    if (fresh_ == Side::host) fresh_ = Side::both;
    if (writes) written_ = Side::device;
  }

  void commit() {
    if (written_ == Side::device) {
      device_copy->swap();
    } else {
      std::swap(current_, next_);
    }
    fresh_ = written_;
  }

  /// Set, once, by a backend that keeps the variable.
  std::shared_ptr<DeviceCopy> device_copy;

 private:
  enum class Side : std::uint8_t { host, device, both };

  Type type_;
  Bytes current_;
  Bytes next_;
  /// Where the present contents are, and where the next were last written.
  mutable Side fresh_ = Side::host;
  Side written_ = Side::host;
};

}  // namespace falconet
