#pragma once

// Ranges of work: how they are shared between tasks, and cut up between checks for cancellation.

#include <algorithm>

#include "backends/cpu/tuning.hpp"
#include "base/call_context.hpp"

namespace falconet::cpu {

/// The indices [begin, end).
struct IndexRange {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

/// Returns the units that fall to `task` when `units` are shared evenly between `tasks`.
inline IndexRange share_of(int64_t units, int64_t task, int64_t tasks) {
  if (tasks == 1) return {0, units};
  return {units * task / tasks, units * (task + 1) / tasks};
}

/// Calls `work(piece)` for consecutive pieces of `units`, each of at most `piece_size`. It checks
/// for cancellation between pieces, and leaves the rest undone if the call is cancelled.
template <class Work>
void in_pieces(IndexRange units, int64_t piece_size, const Work& work) {
  for (int64_t begin = units.begin; begin < units.end; begin += piece_size) {
    if (begin > units.begin && should_stop()) return;
    work(IndexRange{begin, std::min(begin + piece_size, units.end)});
  }
}

/// Returns a `piece_size` for `in_pieces`, given `units` equal pieces of work that take
/// `nanoseconds` in all.
inline int64_t units_between_checks(int64_t units, double nanoseconds) {
  const double fitting =
      static_cast<double>(units) / std::max(nanoseconds / tuning::check_interval_ns, 1.0);
  return std::max<int64_t>(static_cast<int64_t>(fitting), 1);
}

}  // namespace falconet::cpu
