#pragma once

#include <chrono>
#include <cstddef>

namespace falconet::cli {

/// Counts pictures on standard error: in place on a terminal, and elsewhere a line now and then.
class Progress {
 public:
  explicit Progress(size_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void advance();

  /// Makes way for other lines on a terminal.
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  size_t total_;
  size_t done_ = 0;
  bool is_terminal_;
  bool is_shown_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_line_ = start_;
};

}  // namespace falconet::cli
