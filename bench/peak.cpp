// Prints the instruction set that FALCONET_ISA allows, and the float32 GFLOP/s that a loop of
// nothing but multiply-adds reaches with it.
//
//   falconet_peak [THREADS]

#include <strings.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

constexpr int steps = 10'000'000;
constexpr int trials = 10;

/// Unknown to the compiler, so that it can't work the loop out.
volatile float factor = 0.5F;

/// Returns the operations done. The sums are independent, and as many as the registers hold, so
/// that no multiply-add waits for another.
template <class Vector, int count>
[[gnu::always_inline]] inline double multiply_add() {
  const Vector scale = Vector{} + factor, offset = Vector{} + factor;
  Vector sums[count];
#pragma GCC unroll 32
  for (Vector& sum : sums) sum = Vector{} + factor;
  for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 32
    for (Vector& sum : sums) sum = sum * scale + offset;
  }
#pragma GCC unroll 32
  for (const Vector& sum : sums) {
    [[maybe_unused]] const volatile Vector kept = sum;
  }
  constexpr size_t lanes = sizeof(Vector) / sizeof(float);
  return 2.0 * steps * count * lanes;
}

struct Loop {
  const char* isa;
  bool is_supported;
  double (*run)();
};

using Float4 [[gnu::vector_size(16)]] = float;

#if defined(__x86_64__)

using Float8 [[gnu::vector_size(32)]] = float;
using Float16 [[gnu::vector_size(64)]] = float;

double portable() { return multiply_add<Float4, 12>(); }
[[gnu::target("avx2,fma")]] double avx2() { return multiply_add<Float8, 12>(); }
[[gnu::target("avx512f")]] double avx512() { return multiply_add<Float16, 24>(); }

std::vector<Loop> loops() {
  return {{"portable", true, portable},
          {"avx2", __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"), avx2},
          {"avx512", __builtin_cpu_supports("avx512bw") != 0, avx512}};
}

#else

double portable() { return multiply_add<Float4, 24>(); }
std::vector<Loop> loops() { return {{"portable", true, portable}}; }

#endif

Loop widest_allowed() {
  const char* cap = std::getenv("FALCONET_ISA");
  Loop widest{};
  for (const Loop& loop : loops()) {
    if (loop.is_supported) widest = loop;
    if (cap != nullptr && strcasecmp(cap, loop.isa) == 0) break;
  }
  return widest;
}

double gigaflops(const Loop& loop, int threads) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::thread> others(threads - 1);
  for (std::thread& other : others) other = std::thread(loop.run);
  const double operations = loop.run() * threads;
  for (std::thread& other : others) other.join();
  return operations /
         std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

int main(int count, char** arguments) {
  const int threads = count > 1 ? std::max(std::atoi(arguments[1]), 1) : 1;
  const Loop loop = widest_allowed();
  double best = 0;
  for (int trial = 0; trial < trials; ++trial) best = std::max(best, gigaflops(loop, threads));
  std::printf("%s %.1f\n", loop.isa, best);
}
