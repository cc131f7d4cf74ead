#pragma once

#include <chrono>
#include <string>

#include "falconet/trainer.hpp"

namespace falconet::cli {

/// Measures the time since it was made or last restarted.
class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  void restart() { start_ = Clock::now(); }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
};

/// Shows on standard error how training goes: as a bar on a terminal, and elsewhere as a plain line
/// now and then.
class Display {
 public:
  Display(int64_t epochs, int64_t batches_in_epoch, int64_t steps_left);
  Display(const Display&) = delete;
  Display& operator=(const Display&) = delete;
  ~Display() { clear(); }

  /// Call it after each step.
  void update(int64_t epoch, int64_t batches, double loss);

  /// Removes the bar, so that something else can be printed.
  void clear();

 private:
  bool is_terminal_;
  bool has_bar_ = false;
  int64_t epochs_;
  int64_t batches_in_epoch_;
  int64_t steps_left_;
  int64_t steps_done_ = 0;
  Stopwatch since_start_;
  Stopwatch since_shown_;
};

/// "loss 0.3861, accuracy 85.92%"
std::string describe(const Metrics& metrics);

/// "42 s", "3 min 5 s", "2 h 10 min"
std::string describe_time(double seconds);

}  // namespace falconet::cli
