#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace falconet::platform {

/// The speeds of the first `count` cores, from a folder laid out as /sys/devices/system/cpu is.
/// They are the scheduler's capacities or, if those are all alike, the highest frequencies.
std::vector<std::int64_t> read_core_speeds(const std::filesystem::path& folder, int count);

}  // namespace falconet::platform
