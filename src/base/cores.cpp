#include "base/cores.hpp"

#include <algorithm>

#include "base/sizes.hpp"

namespace falconet {

using platform::is_slower;

Cores::Cores(std::vector<platform::Core> allowed, int quota)
    : cores_(std::move(allowed)), usable_(std::min(quota, static_cast<int>(cores_.size()))) {
  std::ranges::stable_sort(cores_, std::greater(), &platform::Core::speed);
  for (const platform::Core& core : cores_) {
    const bool is_little =
        is_slower(core.speed, cores_.front().speed) && !is_slower(cores_.back().speed, core.speed);
    if (!is_little) fast_.push_back(core.number);
  }
}

Cores Cores::of_this_process() { return {platform::allowed_cores(), platform::core_quota()}; }

int Cores::default_threads() const { return std::min(usable_, static_cast<int>(fast_.size())); }

int Cores::shares_for(int threads) const {
  const int busy = std::min(threads, usable_);
  const int64_t slowest = cores_[busy - 1].speed;
  if (!is_slower(slowest, cores_.front().speed)) return threads;
  return threads * static_cast<int>(std::min<int64_t>(ceil_div(cores_.front().speed, slowest), 8));
}

}  // namespace falconet
