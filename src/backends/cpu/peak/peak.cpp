// The loops from which `profile` learns the peak speed of this CPU.

#include "backends/peak.hpp"

#include <array>

#include "backends/cpu/peak/microkernel_burst.hpp"
#include "backends/cpu/peak/peak_kernels.hpp"
#include "base/bytes.hpp"
#include "base/dtype.hpp"

namespace falconet {
namespace cpu {

Burst microkernel_burst(const Microkernel& kernel, Isa isa) {
  // The height of every microkernel's tiles divides this.
  constexpr int64_t rows = 48;
  constexpr int64_t panel_bytes = 16 << 10;
  constexpr int64_t widest_row = 256;
  const MicrokernelCode code = kernel.code(isa);
  const DType result = is_float(kernel.accumulator_type) ? kernel.accumulator_type : DType::int32;
  const int64_t depth_per_k_step = code.k_step_bytes / static_cast<int64_t>(size_of(kernel.a_type));
  const int64_t k_steps = panel_bytes / code.k_step_bytes / code.panel_columns;
  std::vector<int32_t> k_offsets(k_steps);
  for (int k = 0; k < k_steps; ++k) k_offsets[k] = k * code.k_step_bytes;
  return [=, zeros = Bytes::zeros(panel_bytes)] {
    const std::array<int32_t, rows> row_offsets{};
    alignas(64) std::array<std::byte, rows * widest_row> out;
    code.multiply({.a = zeros.data(),
                   .row_offsets = row_offsets.data(),
                   .k_offsets = k_offsets.data(),
                   .rows = rows,
                   .k_steps = k_steps,
                   .k_steps_per_segment = k_steps,
                   .panel = zeros.data(),
                   .columns = code.panel_columns,
                   .bias = zeros.data(),
                   .multipliers = zeros.as<float>(),
                   .output_params = {result},
                   .out = out.data(),
                   .out_stride = widest_row});
    const int64_t multiply_adds = rows * code.panel_columns * k_steps * depth_per_k_step;
    return 2 * static_cast<double>(multiply_adds);
  };
}

}  // namespace cpu

std::vector<Burst> cpu_bursts(DType operands) {
  const cpu::Target target = cpu::default_target();
  // The float32 loop applies to integers too, since the depthwise kernels sum those in float32.
  std::vector<Burst> bursts{
      [loop = cpu::kernels<cpu::PeakKernels>(target.isa).multiply_add] { return loop(2000); }};
  if (operands == DType::float32) return bursts;
  // The cheapest microkernel whose inputs are wide enough. No integer input is wider than int16.
  for (const cpu::Microkernel* kernel : cpu::supported_microkernels(target)) {
    const bool is_wide_enough = is_8_bit(operands)     ? is_integer(kernel->a_type)
                                : is_integer(operands) ? kernel->a_type == DType::int16
                                                       : kernel->a_type == operands;
    if (!is_wide_enough) continue;
    bursts.push_back(cpu::microkernel_burst(*kernel, target.isa));
    break;
  }
  return bursts;
}

}  // namespace falconet
