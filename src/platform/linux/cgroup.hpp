#pragma once

// The limits that Linux's control groups put on this process, in both versions of their layout.

#include <cstdint>
#include <filesystem>
#include <optional>

namespace falconet::platform {

/// The least CPU quota of the process's cgroups and their ancestors, rounded up to whole cores.
/// `root` is the folder that holds `proc` and `sys`.
std::optional<std::int64_t> cgroup_cores(const std::filesystem::path& root = "/");

/// The least memory limit of the same groups, in bytes. Version 1 states "no limit" as a number
/// near 2^63, which is returned as it is.
std::optional<std::int64_t> cgroup_memory(const std::filesystem::path& root = "/");

}  // namespace falconet::platform
