#pragma once

#include <array>
#include <chrono>
#include <cstdint>

namespace falconet {

/// Finds out, by timing some of its runs, whether a short plan is quicker on the calling thread
/// alone. What a second thread costs depends on how far apart the two cores are, and on whether the
/// worker has gone to sleep between runs, so no estimate can tell. The tasks are the same either
/// way, and so are the results.
///
/// A trial is a burst of runs in the present way, and then one in the other way. Trials are
/// repeated, ever more rarely while they agree, since the system may move threads at any time.
class ThreadingTrial {
 public:
  /// These two apply to the next run.
  bool runs_alone() const { return prefers_alone_ != (position_ >= burst); }
  bool is_timing() const { return position_ >= 0; }

  /// Call it after each run. `duration` is ignored unless `is_timing()`.
  void finish_run(std::chrono::nanoseconds duration);

 private:
  static constexpr int burst = 7;
  /// The first runs are slowed by cold caches, and most plans for changing shapes never pass them.
  static constexpr std::int64_t untimed_first_runs = 4;
  static constexpr std::int64_t least_interval = 250;
  static constexpr std::int64_t most_interval = 16'000;

  /// The runs since the present trial began. It is negative between trials.
  std::int64_t position_ = -untimed_first_runs;
  std::int64_t interval_ = least_interval;
  bool prefers_alone_ = false;
  std::array<std::chrono::nanoseconds, burst> times_{};
  std::chrono::nanoseconds first_median_{};
};

}  // namespace falconet
