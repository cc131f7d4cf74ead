#include "backends/peak.hpp"

#include <array>

#include "backends/cpu/peak_kernels.hpp"
#include "backends/cpu/product_kernels.hpp"
#include "base/bytes.hpp"
#include "base/dtype.hpp"

namespace falconet {
namespace cpu {
namespace {

/// The matrix microkernel, on zeros that stay in the first-level cache.
Burst product_burst(Arithmetic arithmetic, Target target) {
  // Every kernel's tiles divide the rows.
  constexpr int64_t rows = 48;
  constexpr int64_t panel_bytes = 16 << 10;
  constexpr int64_t widest_row = 256;
  const Microkernel kernel = microkernel_for(arithmetic, target);
  const int64_t steps = panel_bytes / kernel.step_bytes / kernel.panel_columns;
  std::vector<int32_t> step_offsets(steps);
  for (int step = 0; step < steps; ++step) step_offsets[step] = step * kernel.step_bytes;
  return [=, zeros = Bytes::zeros(panel_bytes)] {
    const std::array<int32_t, rows> row_offsets{};
    alignas(64) std::array<std::byte, rows * widest_row> out;
    kernel.multiply({.a = zeros.data(),
                     .row_offsets = row_offsets.data(),
                     .step_offsets = step_offsets.data(),
                     .rows = rows,
                     .steps = steps,
                     .steps_in_run = steps,
                     .panel = zeros.data(),
                     .columns = kernel.panel_columns,
                     .bias = zeros.data(),
                     .multipliers = zeros.as<float>(),
                     .finish = {arithmetic == Arithmetic::halves ? DType::float16 : DType::int32},
                     .out = out.data(),
                     .out_stride = widest_row});
    const int64_t products =
        rows * kernel.panel_columns * steps * kernel.step_bytes / element_bytes(arithmetic);
    return 2 * static_cast<double>(products);
  };
}

}  // namespace
}  // namespace cpu

std::vector<Burst> cpu_bursts(DType operands) {
  using cpu::Arithmetic;
  const cpu::Target target = cpu::default_target();
  // Depthwise kernels sum even integers in float32.
  std::vector<Burst> bursts{
      [loop = cpu::kernels<cpu::PeakKernels>(target.isa).multiply_add] { return loop(2000); }};
  if (operands == DType::float16 && target.halves) {
    bursts.push_back(cpu::product_burst(Arithmetic::halves, target));
  } else if (is_integer(operands)) {
    const bool in_bytes = is_8_bit(operands) && target.dot_products;
    bursts.push_back(cpu::product_burst(in_bytes ? Arithmetic::bytes : Arithmetic::shorts, target));
  }
  return bursts;
}

}  // namespace falconet
