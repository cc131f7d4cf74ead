#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace falconet {

/// The cores that a process may use.
class Cores {
 public:
  struct Core {
    int number = 0;
    /// In any unit, or 0 if unknown.
    std::int64_t speed = 0;
  };

  /// `quota` is how many of them may be busy at once.
  Cores(std::vector<Core> allowed, int quota);

  /// Those of this thread's affinity mask and the process's cgroup.
  static Cores of_this_process();

  /// How many threads can run at once.
  int usable() const { return usable_; }

  /// The numbers of all but the little cores of a big.LITTLE chip.
  const std::vector<int>& fast() const { return fast_; }
  bool has_little_cores() const { return fast_.size() < cores_.size(); }

  /// As many as the fast cores, since a little one adds little but heat.
  int default_threads() const;

  /// Into how many shares a team of this size should cut a step. Where its cores differ in speed
  /// the shares are smaller, so that a slow core finishes its one while the others take the rest.
  int shares_for(int threads) const;

 private:
  /// Fastest first.
  std::vector<Core> cores_;
  std::vector<int> fast_;
  int usable_;
};

/// The speeds of the first `count` cores, from a folder laid out as /sys/devices/system/cpu is: the
/// scheduler's capacities, or the highest frequencies if those are all alike.
std::vector<std::int64_t> read_core_speeds(const std::filesystem::path& folder, int count);

}  // namespace falconet
