#include "platform/cpu.hpp"

#include <algorithm>
#include <climits>
#include <string_view>

#include "platform/internal/arm_features.hpp"
#include "platform/macos/sysctl.hpp"

namespace falconet::platform {
namespace {

/// A "performance level" is a kind of core. Level 0 is the fastest.
std::string level_key(int level, const char* name) {
  return "hw.perflevel" + std::to_string(level) + "." + name;
}

/// macOS publishes no speeds, so these are estimates. An efficiency core has half the vector units
/// of a fast one, and about two thirds of its clock rate.
int64_t speed_of_level(int level) {
  if (level == 0) return 100;
  char name[32] = {};
  size_t size = sizeof name - 1;
  const bool is_named =
      sysctlbyname(level_key(level, "name").c_str(), name, &size, nullptr, 0) == 0;
  return !is_named || std::string_view(name) == "Efficiency" ? 33 : 70;
}

}  // namespace

CpuFeatures arm_features() {
  const auto has = [](const std::string& name) {
    return sysctl_number("hw.optional.arm." + name) != 0;
  };
  return {.neon = true,
          .neon_fma = true,
          .neon_fp16 = has("FEAT_FP16"),
          .neon_dotprod = has("FEAT_DotProd"),
          .neon_i8mm = has("FEAT_I8MM"),
          .neon_bf16 = has("FEAT_BF16")};
}

int64_t l2_cache_bytes() {
  // The cores of a cluster share one cache.
  const int64_t sharers = sysctl_number(level_key(0, "cpusperl2"));
  return sharers > 0 ? sysctl_number(level_key(0, "l2cachesize")) / sharers
                     : sysctl_number("hw.l2cachesize");
}

// macOS has no affinity masks, so the numbers only tell the cores apart.
std::vector<Core> allowed_cores() {
  std::vector<Core> cores;
  const auto add = [&](int64_t count, int64_t speed) {
    while (count-- > 0) cores.push_back({static_cast<int>(cores.size()), speed});
  };
  const int64_t levels = sysctl_number("hw.nperflevels");
  for (int level = 0; level < levels; ++level)
    add(sysctl_number(level_key(level, "logicalcpu")), speed_of_level(level));
  if (cores.empty()) add(std::max<int64_t>(sysctl_number("hw.logicalcpu"), 1), 0);
  return cores;
}

int core_quota() { return INT_MAX; }

}  // namespace falconet::platform
