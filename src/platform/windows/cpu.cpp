#include "platform/cpu.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>

#include "platform/internal/arm_features.hpp"
#include "platform/windows/win32.hpp"

namespace falconet::platform {
namespace {

using ProcessorRecord = SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX;

/// Calls `visit` with each record of one kind. Records differ in size.
template <class Visit>
void for_each_record(LOGICAL_PROCESSOR_RELATIONSHIP kind, const Visit& visit) {
  DWORD size = 0;
  GetLogicalProcessorInformationEx(kind, nullptr, &size);
  std::vector<std::byte> records(size);
  const auto record_at = [&](DWORD at) {
    return reinterpret_cast<ProcessorRecord*>(records.data() + at);
  };
  if (!GetLogicalProcessorInformationEx(kind, record_at(0), &size)) return;
  for (DWORD at = 0; at < size; at += record_at(at)->Size) visit(*record_at(at));
}

/// Windows ranks the kinds of core, but gives no speeds. This is an estimate of the ratio between
/// the ranks, from Intel's efficiency and performance cores.
constexpr double speed_ratio_of_classes = 1.6;

}  // namespace

CpuFeatures arm_features() {
  const bool neon = IsProcessorFeaturePresent(PF_ARM_V8_INSTRUCTIONS_AVAILABLE);
  return {.neon = neon, .neon_fma = neon};
}

int64_t l2_cache_bytes() {
  // The first is that of a fast core, where there are two kinds.
  int64_t bytes = 0;
  for_each_record(RelationCache, [&](const ProcessorRecord& record) {
    if (bytes == 0 && record.Cache.Level == 2) bytes = record.Cache.CacheSize;
  });
  return bytes;
}

// A thread's mask covers one "processor group" of up to 64 cores, which are numbered within it.
std::vector<Core> allowed_cores() {
  GROUP_AFFINITY allowed{};
  GetThreadGroupAffinity(GetCurrentThread(), &allowed);
  std::vector<Core> cores;
  for_each_record(RelationProcessorCore, [&](const ProcessorRecord& record) {
    const GROUP_AFFINITY& own = record.Processor.GroupMask[0];
    if (own.Group != allowed.Group) return;
    const int64_t speed =
        std::llround(100 * std::pow(speed_ratio_of_classes, record.Processor.EfficiencyClass));
    for (KAFFINITY mask = own.Mask & allowed.Mask; mask != 0; mask &= mask - 1)
      cores.push_back({std::countr_zero(mask), speed});
  });
  if (cores.empty()) cores.emplace_back();
  return cores;
}

int core_quota() {
  // A container is a job, whose cap is in ten-thousandths of the whole machine.
  constexpr DWORD capped =
      JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
  JOBOBJECT_CPU_RATE_CONTROL_INFORMATION rate{};
  if (!QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &rate, sizeof rate,
                                 nullptr) ||
      (rate.ControlFlags & capped) != capped) {
    return INT_MAX;
  }
  const DWORD share = rate.CpuRate * GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
  return std::max(static_cast<int>((share + 9'999) / 10'000), 1);
}

}  // namespace falconet::platform
