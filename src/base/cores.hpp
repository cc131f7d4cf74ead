#pragma once

#include <vector>

#include "platform/cpu.hpp"

namespace falconet {

/// The cores that a process may use, and the choice of thread counts that follows from them.
class Cores {
 public:
  /// `quota` is how many of the allowed cores may be busy at once.
  Cores(std::vector<platform::Core> allowed, int quota);

  /// The cores in this thread's affinity mask, with the quota of the process's container.
  static Cores of_this_process();

  /// How many threads can run at once.
  int usable() const { return usable_; }

  /// The numbers of all but the little cores of a hybrid chip, which are its slowest cluster.
  const std::vector<int>& fast() const { return fast_; }
  bool has_little_cores() const { return fast_.size() < cores_.size(); }

  /// One thread for each fast core, and for each little one too if they add much speed. Intel's
  /// efficiency cores do, while a phone's little cores add more heat than speed.
  int default_threads() const;

  /// Into how many equal parts this many threads should divide a step. It is one for each thread
  /// if their cores are alike. Otherwise the parts are smaller, so that a slow core can finish one
  /// in the time that the fast cores take for the rest.
  int shares_for(int threads) const;

 private:
  /// Sorted with the fastest first.
  std::vector<platform::Core> cores_;
  std::vector<int> fast_;
  int usable_;
  bool uses_slow_cores_ = false;
};

}  // namespace falconet
