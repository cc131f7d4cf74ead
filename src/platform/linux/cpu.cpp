#include "platform/cpu.hpp"

#include <sched.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <string>

#include "platform/internal/arm_features.hpp"
#include "platform/linux/cgroup.hpp"
#include "platform/linux/core_speeds.hpp"

namespace falconet::platform {
namespace {

namespace fs = std::filesystem;

constexpr const char* cores_folder = "/sys/devices/system/cpu";

/// The number in the file `name` of each core's folder, or 0 where there is no such file.
std::vector<int64_t> read_numbers(const fs::path& folder, int count, const char* name) {
  std::vector<int64_t> numbers(count);
  for (int core = 0; core < count; ++core) {
    std::ifstream(folder / ("cpu" + std::to_string(core)) / name) >> numbers[core];
  }
  return numbers;
}

/// musl's `sysconf` counts only the cores in the affinity mask, which needn't be the first ones.
int installed_cores() {
  auto count = static_cast<int>(std::max(sysconf(_SC_NPROCESSORS_CONF), 1L));
  std::error_code absent;
  while (fs::exists(fs::path(cores_folder) / ("cpu" + std::to_string(count)), absent)) ++count;
  return count;
}

}  // namespace

// The bits are numbered as in the kernel's asm/hwcap.h, since older C libraries lack their names.
CpuFeatures arm_features() {
  [[maybe_unused]] const auto has = [](unsigned long word, int bit) {
    return (getauxval(word) >> bit & 1) != 0;
  };
#if defined(__aarch64__)
  return {.neon = true,
          .neon_fma = true,
          .neon_fp16 = has(AT_HWCAP, 10),
          .neon_dotprod = has(AT_HWCAP, 20),
          .neon_i8mm = has(AT_HWCAP2, 13),
          .neon_bf16 = has(AT_HWCAP2, 14)};
#elif defined(__arm__)
  const bool neon = has(AT_HWCAP, 12);
  return {.neon = neon, .neon_fma = neon && has(AT_HWCAP, 16)};
#else
  return {};
#endif
}

int64_t l2_cache_bytes() {
#if defined(__GLIBC__)
  return std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 0);
#else
  // The first two caches are those of the first level. The size is written as "1024K".
  int64_t kibibytes = 0;
  std::ifstream(fs::path(cores_folder) / "cpu0/cache/index2/size") >> kibibytes;
  return kibibytes * 1024;
#endif
}

std::vector<int64_t> read_core_speeds(const fs::path& folder, int count) {
  const std::vector<int64_t> capacities = read_numbers(folder, count, "cpu_capacity");
  const int64_t highest = std::ranges::max(capacities);
  const bool differ =
      std::ranges::any_of(capacities, [&](int64_t one) { return is_slower(one, highest); });
  return differ ? capacities : read_numbers(folder, count, "cpufreq/cpuinfo_max_freq");
}

std::vector<Core> allowed_cores() {
  // This is never destroyed, since another thread may open a session while the process exits.
  static const auto& speeds =
      *new std::vector<int64_t>(read_core_speeds(cores_folder, installed_cores()));
  cpu_set_t mask;
  const bool has_mask = sched_getaffinity(0, sizeof mask, &mask) == 0;
  std::vector<Core> allowed;
  for (int core = 0; core < (has_mask ? CPU_SETSIZE : std::ssize(speeds)); ++core) {
    if (!has_mask || CPU_ISSET(core, &mask))
      allowed.push_back({core, core < std::ssize(speeds) ? speeds[core] : 0});
  }
  return allowed;
}

int core_quota() {
  static const auto quota =
      static_cast<int>(std::min<int64_t>(cgroup_cores().value_or(INT_MAX), INT_MAX));
  return quota;
}

}  // namespace falconet::platform
