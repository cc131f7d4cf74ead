#include "runtime/plan/threading_trial.hpp"

#include <algorithm>

namespace falconet {

void ThreadingTrial::finish_run(std::chrono::nanoseconds duration) {
  // A longer plan gains from threads on any machine, and a run of it alone would be noticed.
  constexpr std::chrono::microseconds longest_tried{1000};
  if (is_timing()) times_[position_ % burst] = duration;
  if (++position_ <= 0 || position_ % burst != 0) return;

  std::ranges::nth_element(times_, times_.begin() + burst / 2);
  const std::chrono::nanoseconds median = times_[burst / 2];
  if (position_ == burst) {
    first_median_ = median;
    if (!prefers_alone_ && median > longest_tried) position_ = -most_interval;
    return;
  }
  const bool changes = median < first_median_;
  prefers_alone_ ^= changes;
  interval_ = changes ? least_interval : std::min(2 * interval_, most_interval);
  position_ = -interval_;
}

}  // namespace falconet
