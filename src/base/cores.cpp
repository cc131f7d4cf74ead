#include "base/cores.hpp"

#include <algorithm>

#include "base/sizes.hpp"

namespace falconet {

using platform::is_slower;

namespace {

/// What the slowest cluster must have to be used: each of its cores this share of the fastest
/// core's speed, or all of them together this share of the other cores' speed.
constexpr double least_core_share = 0.55;
constexpr double least_cluster_share = 0.6;

/// Whether the cores from `first_slow` on add enough speed to be worth their threads. A slow core
/// holds up the end of each step, and its share of the heat slows the fast ones.
bool slow_cores_help(const std::vector<platform::Core>& cores, size_t first_slow) {
  double slow = 0;
  double others = 0;
  for (size_t i = 0; i < cores.size(); ++i)
    (i < first_slow ? others : slow) += static_cast<double>(cores[i].speed);
  const auto speed_of = [&](size_t i) { return static_cast<double>(cores[i].speed); };
  return speed_of(first_slow) >= least_core_share * speed_of(0) ||
         slow >= least_cluster_share * others;
}

}  // namespace

Cores::Cores(std::vector<platform::Core> allowed, int quota)
    : cores_(std::move(allowed)), usable_(std::min(quota, static_cast<int>(cores_.size()))) {
  std::ranges::stable_sort(cores_, std::greater(), &platform::Core::speed);
  const auto is_in_slowest_cluster = [&](const platform::Core& core) {
    return is_slower(core.speed, cores_.front().speed) &&
           !is_slower(cores_.back().speed, core.speed);
  };
  for (const platform::Core& core : cores_) {
    if (!is_in_slowest_cluster(core)) fast_.push_back(core.number);
  }
  const size_t first_slow = std::ranges::find_if(cores_, is_in_slowest_cluster) - cores_.begin();
  uses_slow_cores_ = first_slow < cores_.size() && slow_cores_help(cores_, first_slow);
}

Cores Cores::of_this_process() { return {platform::allowed_cores(), platform::core_quota()}; }

int Cores::default_threads() const {
  return uses_slow_cores_ ? usable_ : std::min(usable_, static_cast<int>(fast_.size()));
}

int Cores::shares_for(int threads) const {
  const int busy = std::min(threads, usable_);
  const int64_t slowest = cores_[busy - 1].speed;
  if (!is_slower(slowest, cores_.front().speed)) return threads;
  return threads * static_cast<int>(std::min<int64_t>(ceil_div(cores_.front().speed, slowest), 8));
}

}  // namespace falconet
