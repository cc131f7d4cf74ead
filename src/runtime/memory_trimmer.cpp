#include "runtime/memory_trimmer.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace falconet {

void MemoryTrimmer::end_run(bool used_only_prepared_plans) {
  ++runs_since_trim_;
  const bool has_grown = held() > held_after_last_run_;
  if (used_only_prepared_plans && !has_grown) {
    had_prepared_run_ = true;
    return;
  }
  if (held_before_trim_ > 0 && held() > (held_before_trim_ + held_after_trim_) / 2) {
    // The memory has grown back since the last trim. That trim was a mistake if this happened soon,
    // and the freed memory would have been enough.
    const bool was_mistake = runs_since_trim_ < longest_window && held() <= 2 * held_before_trim_;
    window_ = was_mistake ? std::min(4 * window_, longest_window) : shortest_window;
    held_before_trim_ = 0;
  }
  if (has_grown && had_prepared_run_ && window_ == shortest_window) {
    // A run of prepared shapes must make no system call, so it can't free anything, and all later
    // runs may be such. So an unprepared run among them trims at once, unless trimming has just
    // proved a mistake.
    start_window();
    trim();
  } else if (++runs_in_window_ >= window_) {
    trim();
    start_window();
    had_prepared_run_ = false;
  }
  held_after_last_run_ = held();
}

void MemoryTrimmer::finish_preparing() {
  arena_reserved_ = std::max(arena_reserved_, arena_peak_);
  pool_.reserve_peak();
  held_after_last_run_ = held();
  had_prepared_run_ = true;
}

void MemoryTrimmer::release_all() {
  arena_ = {};
  arena_reserved_ = 0;
  pool_.cancel_reservations();
  start_window();
  pool_.trim();
  held_after_last_run_ = held();
  had_prepared_run_ = false;
}

void MemoryTrimmer::start_window() {
  runs_in_window_ = 0;
  arena_peak_ = 0;
  pool_.reset_peak();
}

void MemoryTrimmer::trim() {
  const size_t arena_size = std::min(std::max(arena_peak_, arena_reserved_), arena_.size());
  const size_t surplus = arena_.size() - arena_size + pool_.surplus();
  if (surplus < std::max(least_surplus, held() / 2)) return;
  held_before_trim_ = held();
  held_after_trim_ = held() - surplus;
  runs_since_trim_ = 0;
  pool_.trim();
  if (arena_size == arena_.size()) return;
  arena_ = {};
  try {
    arena_ = Bytes::allocate(arena_size);
  } catch (const Error&) {
    // Another thread took the memory. This run has succeeded, and the next one will ask again.
    return;
  }
}

}  // namespace falconet
