#pragma once

#include <chrono>
#include <cstddef>

namespace falconet::cli {

/// Shows on standard error how many pictures are done. On a terminal it redraws one line, and
/// elsewhere it prints a line every few seconds.
class Progress {
 public:
  explicit Progress(size_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void advance();

  /// Erases the line from the terminal, so that something else can be printed.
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
