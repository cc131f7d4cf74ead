#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

#include "base/sizes.hpp"
#include "base/thread_pool.hpp"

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

}  // namespace

int usable_cores() {
  cpu_set_t mask;
  int64_t cores = sched_getaffinity(0, sizeof mask, &mask) == 0
                      ? CPU_COUNT(&mask)
                      : std::max(1U, std::thread::hardware_concurrency());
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

}  // namespace falconet
