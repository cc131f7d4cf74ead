#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

namespace falconet::cli {

/// Shows on standard error how many pictures or samples are done. On a terminal it redraws one
/// line, and elsewhere it prints a line every few seconds.
class Progress {
 public:
  /// `noun` names what is counted, and `phase` may name the work.
  explicit Progress(size_t total, std::string_view noun = "image", std::string_view phase = {});
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void advance();

  /// Erases the line from the terminal, so that something else can be printed.
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  size_t total_;
  std::string noun_;
  std::string phase_;
  size_t done_ = 0;
  bool is_terminal_;
  bool is_shown_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_line_ = start_;
};

}  // namespace falconet::cli
