#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/call_context.hpp"

namespace falconet {

/// Lets long scalar loops be cancelled. It counts the elements that they handle, and checks for
/// cancellation after about each millisecond's worth. The check throws Error, so a Pacer may be
/// used only on the calling thread: while planning, or in a step that has a single task.
class Pacer {
 public:
  /// The number of elements between two checks.
  static constexpr std::int64_t interval = 1 << 16;

  /// Notes that this many elements have been handled.
  void advance(std::int64_t elements) {
    until_check_ -= elements;
    if (until_check_ > 0) [[likely]] {
      return;
    }
    until_check_ = interval;
    throw_if_stopped();
  }

  /// Calls `body(begin, end)` for consecutive ranges that make up [0, count).
  template <class Body>
  void for_each_range(std::int64_t count, const Body& body) {
    for (std::int64_t begin = 0; begin < count; begin += interval) {
      const std::int64_t end = std::min(begin + interval, count);
      body(begin, end);
      advance(end - begin);
    }
  }

  /// Calls `body(i)` for each i in [0, count), with no check in the inner loop.
  template <class Body>
  void for_each(std::int64_t count, const Body& body) {
    for_each_range(count, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) body(i);
    });
  }

  /// Like std::copy_n, but it can be cancelled.
  template <class T>
  T* copy_n(const T* source, std::int64_t count, T* target) {
    for_each_range(count, [&](std::int64_t begin, std::int64_t end) {
      std::copy(source + begin, source + end, target + begin);
    });
    return target + count;
  }

  /// Like std::fill_n, but it can be cancelled.
  template <class T>
  void fill_n(T* target, std::int64_t count, T value) {
    for_each_range(count, [&](std::int64_t begin, std::int64_t end) {
      std::fill(target + begin, target + end, value);
    });
  }

 private:
  std::int64_t until_check_ = interval;
};

}  // namespace falconet
