#include "base/cores.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <string>

#include "base/cgroup.hpp"
#include "base/sizes.hpp"
#include "base/text.hpp"

namespace falconet {
namespace {

namespace fs = std::filesystem;

std::vector<int64_t> read_numbers(const fs::path& folder, int count, const char* name) {
  std::vector<int64_t> numbers(count);
  for (int core = 0; core < count; ++core) {
    std::ifstream(folder / text("cpu{}", core) / name) >> numbers[core];
  }
  return numbers;
}

/// By more than the favoured cores of an otherwise even chip differ from the rest.
bool is_slower(int64_t speed, int64_t other) { return speed > 0 && speed * 20 < other * 17; }

}  // namespace

std::vector<int64_t> read_core_speeds(const fs::path& folder, int count) {
  const std::vector<int64_t> capacities = read_numbers(folder, count, "cpu_capacity");
  const int64_t highest = std::ranges::max(capacities);
  const bool differ =
      std::ranges::any_of(capacities, [&](int64_t one) { return is_slower(one, highest); });
  return differ ? capacities : read_numbers(folder, count, "cpufreq/cpuinfo_max_freq");
}

Cores::Cores(std::vector<Core> allowed, int quota)
    : cores_(std::move(allowed)), usable_(std::min(quota, static_cast<int>(cores_.size()))) {
  std::ranges::stable_sort(cores_, std::greater(), &Core::speed);
  for (const Core& core : cores_) {
    const bool is_little =
        is_slower(core.speed, cores_.front().speed) && !is_slower(cores_.back().speed, core.speed);
    if (!is_little) fast_.push_back(core.number);
  }
}

Cores Cores::of_this_process() {
  // Never destroyed, since another thread may open a session while the process exits.
  static const auto& speeds = *new std::vector<int64_t>(
      read_core_speeds("/sys/devices/system/cpu", static_cast<int>(sysconf(_SC_NPROCESSORS_CONF))));
  cpu_set_t mask;
  const bool has_mask = sched_getaffinity(0, sizeof mask, &mask) == 0;
  std::vector<Core> allowed;
  for (int core = 0; core < (has_mask ? CPU_SETSIZE : std::ssize(speeds)); ++core) {
    if (!has_mask || CPU_ISSET(core, &mask))
      allowed.push_back({core, core < std::ssize(speeds) ? speeds[core] : 0});
  }
  static const auto quota =
      static_cast<int>(std::min<int64_t>(cgroup_cores().value_or(INT_MAX), INT_MAX));
  return {std::move(allowed), quota};
}

int Cores::default_threads() const { return std::min(usable_, static_cast<int>(fast_.size())); }

int Cores::shares_for(int threads) const {
  const int busy = std::min(threads, usable_);
  const int64_t slowest = cores_[busy - 1].speed;
  if (!is_slower(slowest, cores_.front().speed)) return threads;
  return threads * static_cast<int>(std::min<int64_t>(ceil_div(cores_.front().speed, slowest), 8));
}

}  // namespace falconet
