// Prints the instruction set that FALCONET_ISA allows, and the billions of operations a second that
// a loop of nothing but multiply-adds reaches with it: in float32, and in exact 8-bit arithmetic.
// It uses none of the library's code, so it is an independent ceiling for the microkernels.
//
//   falconet_peak [THREADS]

#include <strings.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

namespace {

constexpr int repeats = 10'000'000;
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
  for (int repeat = 0; repeat < repeats; ++repeat) {
#pragma GCC unroll 32
    for (Vector& sum : sums) sum = sum * scale + offset;
  }
#pragma GCC unroll 32
  for (const Vector& sum : sums) {
    [[maybe_unused]] const volatile Vector kept = sum;
  }
  constexpr size_t lanes = sizeof(Vector) / sizeof(float);
  return 2.0 * repeats * count * lanes;
}

struct Loop {
  const char* isa;
  bool is_supported;
  double (*f32)();
  double (*int8)();
};

using Float4 [[gnu::vector_size(16)]] = float;

#if defined(__x86_64__)

using Float8 [[gnu::vector_size(32)]] = float;
using Float16 [[gnu::vector_size(64)]] = float;

double portable() { return multiply_add<Float4, 12>(); }
[[gnu::target("avx2,fma")]] double avx2() { return multiply_add<Float8, 12>(); }
[[gnu::target("avx512f")]] double avx512() { return multiply_add<Float16, 24>(); }

// Without VNNI, the quickest exact int8 multiply widens to int16 and sums pairs of products.
#define FALCONET_INT8_LOOP(name, isa, Vector, products, assembly)      \
  [[gnu::target(isa)]] double name() {                                 \
    Vector sums[12] = {}, spare;                                       \
    for (int repeat = 0; repeat < repeats; ++repeat) {                 \
      _Pragma("GCC unroll 12") for (Vector & sum : sums) asm volatile( \
          assembly : "+x"(sum), "=&x"(spare) : "x"(Vector{}));         \
    }                                                                  \
    return 2.0 * repeats * 12 * sizeof(Vector) / 4 * (products);       \
  }
FALCONET_INT8_LOOP(avx2_pmaddwd, "avx2", Float8, 2, "vpmaddwd %2, %2, %1; vpaddd %1, %0, %0")
FALCONET_INT8_LOOP(avx2_vnni, "avx2", Float8, 4, "%{vex%} vpdpbusd %2, %2, %0")
FALCONET_INT8_LOOP(avx512_pmaddwd, "avx512bw", Float16, 2, "vpmaddwd %2, %2, %1; vpaddd %1, %0, %0")
FALCONET_INT8_LOOP(avx512_vnni, "avx512bw", Float16, 4, "vpdpbusd %2, %2, %0")

std::vector<Loop> loops() {
  return {{"portable", true, portable, portable},
          {"avx2", __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"), avx2,
           __builtin_cpu_supports("avxvnni") ? avx2_vnni : avx2_pmaddwd},
          {"avx512", __builtin_cpu_supports("avx512bw") != 0, avx512,
           __builtin_cpu_supports("avx512vnni") ? avx512_vnni : avx512_pmaddwd}};
}

#else

double portable() { return multiply_add<Float4, 24>(); }
std::vector<Loop> loops() { return {{"portable", true, portable, portable}}; }

#endif

Loop widest_allowed() {
  const char* cap = std::getenv("FALCONET_ISA");
  Loop widest{};
  for (const Loop& loop : loops()) {
    if (loop.is_supported) widest = loop;
    if (cap != nullptr && strncasecmp(cap, loop.isa, std::strlen(loop.isa)) == 0) break;
  }
  return widest;
}

double billions_a_second(double (*run)(), int threads) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::thread> others(threads - 1);
  for (std::thread& other : others) other = std::thread(run);
  const double operations = run() * threads;
  for (std::thread& other : others) other.join();
  return operations /
         std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

int main(int count, char** arguments) {
  const int threads = count > 1 ? std::max(std::atoi(arguments[1]), 1) : 1;
  const Loop loop = widest_allowed();
  double f32 = 0;
  double int8 = 0;
  for (int trial = 0; trial < trials; ++trial) {
    f32 = std::max(f32, billions_a_second(loop.f32, threads));
    int8 = std::max(int8, billions_a_second(loop.int8, threads));
  }
  std::printf("%s %.1f %.1f\n", loop.isa, f32, int8);
}
