#include "platform/linux/cgroup.hpp"

#include <algorithm>
#include <fstream>
#include <string>

namespace falconet::platform {
namespace {

namespace fs = std::filesystem;

/// The whole cores in one cgroup's quota, or 0 if it has none. Version 2 writes "quota period" in
/// one file, with "max" for no quota; version 1 has a file for each, with -1.
int64_t cores_of(const fs::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : 0;
}

/// One cgroup's memory limit, or 0 if it has none, which version 2 writes as "max".
int64_t memory_of(const fs::path& group) {
  int64_t bytes = 0;
  if (std::ifstream(group / "memory.max") >> bytes) return bytes;
  // In version 1, this also covers the ancestors that a container can't see.
  std::ifstream statistics(group / "memory.stat");
  for (std::string key; statistics >> key;) {
    if (key == "hierarchical_memory_limit" && statistics >> bytes) return bytes;
  }
  std::ifstream(group / "memory.limit_in_bytes") >> bytes;
  return bytes;
}

/// The smallest limit that `limit_of` finds in the process's groups of this controller, or in their
/// ancestors.
std::optional<int64_t> least_limit(const fs::path& root, const std::string& controller,
                                   int64_t (*limit_of)(const fs::path&)) {
  std::optional<int64_t> least;
  // Each line is "id:controllers:path", and the line of version 2 lists no controllers.
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    fs::path mount = root / "sys/fs/cgroup";
    if (!controllers.empty()) {
      if (("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
      mount /= controller;
    }
    // A limit binds every group below it. In a container the path may name folders that aren't
    // there, and the walk then ends at the mount, which is the container's own group.
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (const int64_t limit = limit_of(mount / group); limit > 0) {
        least = std::min(least.value_or(limit), limit);
      }
      if (group.empty()) break;
    }
  }
  return least;
}

}  // namespace

std::optional<int64_t> cgroup_cores(const fs::path& root) {
  return least_limit(root, "cpu", cores_of);
}

std::optional<int64_t> cgroup_memory(const fs::path& root) {
  return least_limit(root, "memory", memory_of);
}

}  // namespace falconet::platform
