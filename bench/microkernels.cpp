// Prints the speed of every GEMM microkernel under every target that this CPU supports. Each runs
// on one thread with its operands in the L1 cache, so the figure is an upper bound for real layers.
// A multiply-add counts as two operations, for integers too.
//
//   falconet_microkernels

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "backends/cpu/peak/microkernel_burst.hpp"
#include "base/text.hpp"

namespace {

/// The best of many short trials, since anything else that runs on the core can only slow one down.
double gigaflops(const falconet::Burst& burst) {
  using Clock = std::chrono::steady_clock;
  constexpr int trials = 50;
  double best = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const Clock::time_point start = Clock::now();
    double operations = 0;
    std::chrono::duration<double, std::nano> elapsed{};
    while (elapsed < std::chrono::milliseconds(2)) {
      operations += burst();
      elapsed = Clock::now() - start;
    }
    best = std::max(best, operations / elapsed.count());
  }
  return best;
}

}  // namespace

int main() {
  using namespace falconet;
  std::puts(text("{:<13}{:<13}{:>6}{:>10}", "target", "microkernel", "cost", "GFLOP/s").c_str());
  for (const cpu::Target& target : cpu::supported_targets()) {
    for (const cpu::Microkernel* kernel : cpu::supported_microkernels(target)) {
      const double speed = gigaflops(cpu::microkernel_burst(*kernel, target.isa));
      std::puts(text("{:<13}{:<13}{:>6}{:>10.1f}", target.name(), kernel->name, kernel->cost, speed)
                    .c_str());
    }
  }
}
