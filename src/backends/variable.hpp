#pragma once

// Tensors that keep their contents from one run to the next, on the host or on a device.

#include <cstring>
#include <utility>

#include "base/bytes.hpp"
#include "ir/type.hpp"

namespace falconet {

/// A Variable's two buffers in a device's memory, for its present and its next contents.
class DeviceCopy {
 public:
  virtual ~DeviceCopy() = default;

  /// These copy the present contents to the device and from it.
  virtual void send(std::span<const std::byte> contents) = 0;
  virtual void fetch(std::span<std::byte> contents) const = 0;
  /// Makes the next contents the present ones.
  virtual void swap() = 0;
};

/// A tensor that each run may replace, such as a weight in training.
///
/// It is double-buffered. A run reads the present contents and writes the next, and nothing changes
/// until `commit()`. So no output overlaps an input, and a failed run is undone by not committing
/// it. The contents are copied between the host and a device only when the side that lacks them
/// asks.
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
    up_to_date_on_ = Location::host;
  }

  /// The present contents on the host, which are first fetched from the device if they are newer
  /// there.
  std::byte* current() const {
    if (up_to_date_on_ == Location::device) {
      device_copy->fetch({current_.data(), current_.size()});
      up_to_date_on_ = Location::both;
    }
    return current_.data();
  }

  /// The host buffer for the next contents. It is allocated on first use, so a variable that is
  /// only read never has one.
  std::byte* next() {
    if (next_.data() == nullptr) next_ = Bytes::allocate(current_.size());
    written_on_ = Location::host;
    return next_.data();
  }

  /// Brings `device_copy` up to date before a run reads it. `writes` says whether that run also
  /// writes the next contents there.
  void use_on_device(bool writes) {
    if (up_to_date_on_ == Location::host) device_copy->send(current_.span());
    if (up_to_date_on_ == Location::host) up_to_date_on_ = Location::both;
    if (writes) written_on_ = Location::device;
  }

  /// Makes the next contents the present ones.
  void commit() {
    if (written_on_ == Location::device) {
      device_copy->swap();
    } else {
      std::swap(current_, next_);
    }
    up_to_date_on_ = written_on_;
  }

  /// A backend that keeps the variable on its device sets this, once.
  std::shared_ptr<DeviceCopy> device_copy;

 private:
  enum class Location : std::uint8_t { host, device, both };

  Type type_;
  Bytes current_;
  Bytes next_;
  /// Where the present contents are, and where the next were last written.
  mutable Location up_to_date_on_ = Location::host;
  Location written_on_ = Location::host;
};

}  // namespace falconet
