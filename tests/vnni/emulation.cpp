#include "vnni/emulation.hpp"

#include <simde/x86/avx512/dpbusd.h>

#include <atomic>
#include <cstring>

#include "backends/trial.hpp"

namespace falconet::testing {
namespace {

std::atomic<bool> was_called;

/// The linker must have taken the kernels built here, and not the library's own.
struct EmulationCheck : ::testing::Environment {
  void TearDown() override { EXPECT_TRUE(was_called || targets_under_test().empty()); }
};
const auto* const check = ::testing::AddGlobalTestEnvironment(new EmulationCheck);

template <class Vector, class Instruction>
void apply(void* sums, const void* a, const void* b, Instruction instruction) {
  Vector operands[3];
  std::memcpy(&operands[0], sums, sizeof(Vector));
  std::memcpy(&operands[1], a, sizeof(Vector));
  std::memcpy(&operands[2], b, sizeof(Vector));
  instruction(operands);
  std::memcpy(sums, &operands[0], sizeof(Vector));
}

}  // namespace

void emulate_dot_products(void* sums, const void* a, const void* b, size_t bytes) {
  was_called.store(true, std::memory_order_relaxed);
  if (bytes == 32) {
    apply<simde__m256i>(sums, a, b,
                        [](auto& v) { v[0] = simde_mm256_dpbusd_epi32(v[0], v[1], v[2]); });
  } else {
    apply<simde__m512i>(sums, a, b,
                        [](auto& v) { v[0] = simde_mm512_dpbusd_epi32(v[0], v[1], v[2]); });
  }
}

std::vector<cpu::Target> targets_under_test() {
  std::vector<cpu::Target> targets;
  for (const cpu::Target& target : cpu::supported_targets()) {
    if (target.isa != cpu::Isa::portable && !target.dot_products)
      targets.push_back({target.isa, true});
  }
  return targets;
}

}  // namespace falconet::testing
