#include "backends/cpu/compact/compact_gemm.hpp"

#include <algorithm>

#include "ops/elementwise/round_activations.hpp"

namespace falconet::cpu {
namespace {

static_assert(least_rounding_step == ops::RoundTo8Bits::least_step);

CompactMultiply integer_kernel_for(Target target) {
#if defined(__x86_64__)
  if (target.dot_products) {
    return target.isa == Isa::avx512 ? kernels_for<VnniCompactKernels, Isa::avx512>().multiply
                                     : kernels_for<VnniCompactKernels, Isa::avx2>().multiply;
  }
#elif defined(__aarch64__)
  const ArmCompactKernels& arm = kernels<ArmCompactKernels>(target.isa);
  if (target.dot_products) return target.i8mm ? arm.i8mm : arm.sdot;
#endif
  return kernels<BaselineCompactKernels>(target.isa).multiply;
}

int64_t staged_row_bytes(const CompactLayout& layout, Rounding rounding) {
  const int64_t bytes = rounding == Rounding::none
                            ? layout.padded_depth * int64_t{sizeof(float)}
                            : layout.padded_depth + layout.blocks() * int64_t{sizeof(RoundedBlock)};
  // An odd number of cache lines keeps a tile's rows out of one another's cache sets.
  return (ceil_div(bytes, 64) | 1) * 64;
}

}  // namespace

CompactGemm::CompactGemm(const CompactMatrix& matrix, Rounding rounding, const StepBuilder& builder)
    : weights(matrix, builder),
      rounding(rounding),
      kernels_(kernels<CompactKernels>(builder.target.isa)),
      multiply_(rounding == Rounding::none ? kernels_.multiply_floats
                                           : integer_kernel_for(builder.target)),
      row_bytes_(staged_row_bytes(weights.layout, rounding)) {}

std::string CompactGemm::name() const {
  const CompactLayout& layout = weights.layout;
  const char* kind = layout.is_quantised() ? "w" : layout.code_type == DType::bfloat16 ? "bf" : "f";
  return text("{}{}-{}", kind, layout.bits, rounding == Rounding::none ? "f32" : "i8");
}

double CompactGemm::nanoseconds(int64_t rows) const {
  const CompactLayout& layout = weights.layout;
  const int64_t k_steps = layout.padded_depth / (rounding == Rounding::none ? 1 : 4);
  return tuning::gemm_vector_step_ns * static_cast<double>(rows) *
             static_cast<double>(layout.panels() * compact_panel_vectors * k_steps) +
         tuning::compact_weight_byte_ns * static_cast<double>(weights.byte_size());
}

void CompactGemm::stage(const float* x, std::byte* row) const {
  const CompactLayout& layout = weights.layout;
  if (rounding == Rounding::symmetric_blocks) {
    kernels_.round_blocks(x, layout.depth, layout.block, reinterpret_cast<int8_t*>(row),
                          reinterpret_cast<RoundedBlock*>(row + layout.padded_depth));
    return kernels_.finish_row(layout, row);
  }
  const RoundingLevels levels = levels_of(x, layout.depth);
  stage_piece(x, 0, layout.depth, levels, row);
  finish(levels, row);
}

RoundingLevels CompactGemm::levels_of(const float* x, int64_t count) const {
  return rounding == Rounding::none ? RoundingLevels{} : kernels_.levels_of(x, count);
}

void CompactGemm::stage_piece(const float* x, int64_t at, int64_t count, RoundingLevels levels,
                              std::byte* row) const {
  if (rounding == Rounding::none) {
    float* to = reinterpret_cast<float*>(row) + at;
    x != nullptr ? std::copy_n(x, count, to) : std::fill_n(to, count, 0.0F);
  } else if (x != nullptr) {
    kernels_.round_to_levels(x, count, levels, reinterpret_cast<int8_t*>(row) + at);
  } else {
    std::fill_n(reinterpret_cast<int8_t*>(row) + at, count, static_cast<int8_t>(-levels.shift));
  }
}

void CompactGemm::finish(RoundingLevels levels, std::byte* row) const {
  const CompactLayout& layout = weights.layout;
  if (rounding == Rounding::none)
    return stage_piece(nullptr, layout.depth, layout.padded_depth - layout.depth, levels, row);
  std::fill_n(reinterpret_cast<RoundedBlock*>(row + layout.padded_depth), layout.blocks(),
              RoundedBlock{levels.step, static_cast<float>(levels.shift)});
  kernels_.finish_row(layout, row);
}

void CompactGemm::multiply(IndexRange channels, CompactArgs args) const {
  args.layout = &weights.layout;
  args.panels = weights.panel(channels.begin / weights.layout.panel_columns);
  args.columns = channels.size();
  multiply_(args);
}

}  // namespace falconet::cpu
