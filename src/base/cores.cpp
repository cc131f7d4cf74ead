#include "base/cores.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <string>

#include "base/sizes.hpp"
#include "base/text.hpp"

namespace falconet {
namespace {

namespace fs = std::filesystem;

/// The whole cores in one cgroup's quota, or 0 if it has none. Version 2 writes "quota period" in
/// one file, with "max" for no quota; version 1 has a file for each, with -1.
int64_t quota_of(const fs::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : 0;
}

int quota_of_this_process() {
  int64_t cores = INT_MAX;
  // Each line is "id:controllers:path". A quota binds every group below it.
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find("cpu,") == std::string::npos &&
        line.find("cpu:") == std::string::npos) {
      continue;
    }
    const fs::path mount = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
    for (fs::path group = fs::path(line.substr(line.rfind(':') + 1)).relative_path();;
         group = group.parent_path()) {
      if (const int64_t quota = quota_of(mount / group)) cores = std::min(cores, quota);
      if (group.empty()) break;
    }
  }
  return static_cast<int>(cores);
}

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
  static const std::vector<int64_t> speeds =
      read_core_speeds("/sys/devices/system/cpu", static_cast<int>(sysconf(_SC_NPROCESSORS_CONF)));
  cpu_set_t mask;
  const bool has_mask = sched_getaffinity(0, sizeof mask, &mask) == 0;
  std::vector<Core> allowed;
  for (int core = 0; core < (has_mask ? CPU_SETSIZE : std::ssize(speeds)); ++core) {
    if (!has_mask || CPU_ISSET(core, &mask))
      allowed.push_back({core, core < std::ssize(speeds) ? speeds[core] : 0});
  }
  static const int quota = quota_of_this_process();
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
