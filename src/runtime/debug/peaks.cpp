#include "runtime/debug/peaks.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/peak.hpp"

namespace falconet {
namespace {

using Clock = std::chrono::steady_clock;

/// The best rate over several trials. In each, every thread calls `work`, which returns how much it
/// did. Many short trials suit a busy machine, on which a long one is sure to be disturbed.
double best_rate(Workspace& workspace, int trials,
                 const std::function<double(int64_t task, Clock::time_point start)>& work) {
  const ThreadTeam::RunScope shift(workspace.team);
  std::vector<double> done(workspace.threads);
  double best = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const Clock::time_point start = Clock::now();
    workspace.team.for_each(workspace.threads,
                            [&](int64_t task, int /*thread*/) { done[task] = work(task, start); });
    const std::chrono::duration<double> time = Clock::now() - start;
    best = std::max(best, std::accumulate(done.begin(), done.end(), 0.0) / time.count());
  }
  return best;
}

}  // namespace

double measure_peak_flops(const Backend* backend, DType operands, Workspace& workspace) {
  if (backend != nullptr && backend->is_device()) return backend->peak_flops().value_or(0);
  constexpr int trials = 40;
  double best = 0;
  for (const Burst& burst : cpu_bursts(operands)) {
    const auto repeat = [&](int64_t /*task*/, Clock::time_point start) {
      double operations = 0;
      do operations += burst();
      while (Clock::now() - start < std::chrono::milliseconds(1));
      return operations;
    };
    best = std::max(best, best_rate(workspace, trials, repeat));
  }
  return best;
}

double measure_peak_bytes(Workspace& workspace) {
  constexpr size_t size = size_t{64} << 20;
  constexpr int trials = 4;
  const Bytes source = Bytes::allocate(size);
  const Bytes target = Bytes::allocate(size);
  // Pages that were never written would all be one page of zeros.
  std::memset(source.data(), 1, size);
  const size_t share = size / workspace.threads;
  return best_rate(workspace, trials, [&](int64_t task, Clock::time_point /*start*/) {
    std::memcpy(target.data() + task * share, source.data() + task * share, share);
    return 2 * static_cast<double>(share);
  });
}

}  // namespace falconet
