#include "platform/cpu.hpp"

#include <sched.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <string>

#include "platform/linux/cgroup.hpp"
#include "platform/linux/core_speeds.hpp"

namespace falconet::platform {
namespace {

namespace fs = std::filesystem;

/// The number in the file `name` of each core's folder, or 0 where there is no such file.
std::vector<int64_t> read_numbers(const fs::path& folder, int count, const char* name) {
  std::vector<int64_t> numbers(count);
  for (int core = 0; core < count; ++core) {
    std::ifstream(folder / ("cpu" + std::to_string(core)) / name) >> numbers[core];
  }
  return numbers;
}

}  // namespace

CpuFeatures cpu_features() {
#if defined(__x86_64__)
  // The built-in function also checks that the operating system saves the wider registers.
  return {.sse4_2 = __builtin_cpu_supports("sse4.2") != 0,
          .avx2 = __builtin_cpu_supports("avx2") != 0,
          .fma = __builtin_cpu_supports("fma") != 0,
          .bmi2 = __builtin_cpu_supports("bmi2") != 0,
          .f16c = __builtin_cpu_supports("f16c") != 0,
          .avx_vnni = __builtin_cpu_supports("avxvnni") != 0,
          .avx512_bw = __builtin_cpu_supports("avx512bw") != 0,
          .avx512_dq = __builtin_cpu_supports("avx512dq") != 0,
          .avx512_vl = __builtin_cpu_supports("avx512vl") != 0,
          .avx512_vnni = __builtin_cpu_supports("avx512vnni") != 0,
          .avx512_bf16 = __builtin_cpu_supports("avx512bf16") != 0};
#else
  return {.neon_fp16 = (getauxval(AT_HWCAP) & HWCAP_ASIMDHP) != 0,
          .neon_dotprod = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0,
          .neon_i8mm = (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0,
          .neon_bf16 = (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0};
#endif
}

int64_t l2_cache_bytes() { return std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 0); }

std::vector<int64_t> read_core_speeds(const fs::path& folder, int count) {
  const std::vector<int64_t> capacities = read_numbers(folder, count, "cpu_capacity");
  const int64_t highest = std::ranges::max(capacities);
  const bool differ =
      std::ranges::any_of(capacities, [&](int64_t one) { return is_slower(one, highest); });
  return differ ? capacities : read_numbers(folder, count, "cpufreq/cpuinfo_max_freq");
}

std::vector<Core> allowed_cores() {
  // This is never destroyed, since another thread may open a session while the process exits.
  static const auto& speeds = *new std::vector<int64_t>(
      read_core_speeds("/sys/devices/system/cpu", static_cast<int>(sysconf(_SC_NPROCESSORS_CONF))));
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
