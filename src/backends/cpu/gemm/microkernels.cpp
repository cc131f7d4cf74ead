// The table of GEMM microkernels. Dispatch, the tests, the peak measurement and the benchmark all
// read it, so a new number format is a new row. docs/internals/cpu-kernels.md has the steps.

#include <algorithm>

#include "backends/cpu/gemm/microkernel.hpp"
#include "backends/cpu/gemm/packing.hpp"

namespace falconet::cpu {
namespace {

template <DType dtype>
bool has_operands_of(const GemmProblem& problem) {
  return problem.x == dtype && problem.weights == dtype;
}

/// Whether int64 accumulators can compute it. That covers every integer problem that is supported.
bool is_integer_problem(const GemmProblem& problem) {
  // An int16 x is read as it is stored, so its zero point has to be folded into the packed bias.
  const bool takes_x =
      is_8_bit(problem.x) || (problem.x == DType::int16 && !problem.has_run_time_zero_point);
  const bool takes_result =
      problem.is_result_quantised ? size_of(problem.result) <= 2 : problem.result == DType::int32;
  return takes_x && is_8_bit(problem.weights) && takes_result;
}

/// The microkernels with int32 accumulators write only 8-bit and int32 results.
bool suits_int32_sums(const GemmProblem& problem) {
  return is_integer_problem(problem) && is_8_bit(problem.x) && size_of(problem.result) != 2 &&
         problem.sums_fit_int32;
}

/// A row term is the same for every column, so it corrects for only one zero point of the weights.
[[maybe_unused]] bool suits_dot_products(const GemmProblem& problem) {
  return suits_int32_sums(problem) && problem.has_one_weight_zero_point;
}

bool suits_narrow_floats(const GemmProblem& problem) {
  return has_operands_of<DType::float32>(problem) && problem.is_narrow;
}

[[maybe_unused]] bool suits_bfloat16(const GemmProblem& problem) {
  return problem.x == DType::float32 && problem.weights == DType::bfloat16;
}

#if defined(__x86_64__)
bool suits_int8_weights(const GemmProblem& problem) {
  return suits_int32_sums(problem) && problem.gains_from_int8_weights;
}

bool suits_7_bit_weights(const GemmProblem& problem) {
  return suits_dot_products(problem) && problem.has_7_bit_weights;
}

/// Stands in for `kernels`, which would also need a build of them for 128-bit vectors.
const VnniGemmKernels& vnni_gemm_kernels(Isa isa) {
  return isa == Isa::avx512 ? kernels_for<VnniGemmKernels, Isa::avx512>()
                            : kernels_for<VnniGemmKernels, Isa::avx2>();
}
#endif

constexpr Microkernel microkernel_table[] = {
    {.name = "f32",
     .required_feature = nullptr,
     .a_type = DType::float32,
     .b_type = DType::float32,
     .accumulator_type = DType::float32,
     .pack = pack_float_panel,
     .cost = 1,
     .is_exact_for = has_operands_of<DType::float32>,
     .code = [](Isa isa) { return kernels<BaselineGemmKernels>(isa).f32; }},
    {.name = "f32-narrow",
     .required_feature = nullptr,
     .a_type = DType::float32,
     .b_type = DType::float32,
     .accumulator_type = DType::float32,
     .pack = pack_deep_float_panel,
     .cost = 0.5,
     .is_exact_for = suits_narrow_floats,
     .code = [](Isa isa) { return kernels<NarrowGemmKernels>(isa).f32; }},
    {.name = "i16",
     .required_feature = nullptr,
     .a_type = DType::int16,
     .b_type = DType::int16,
     .accumulator_type = DType::int32,
     .pack = pack_int16_panel,
     .cost = 1,
     .is_exact_for = suits_int32_sums,
     .code = [](Isa isa) { return kernels<BaselineGemmKernels>(isa).i16; }},
    {.name = "i16-acc64",
     .required_feature = nullptr,
     .a_type = DType::int16,
     .b_type = DType::int16,
     .accumulator_type = DType::int64,
     .pack = pack_int16_panel,
     .cost = 2,
     .is_exact_for = is_integer_problem,
     .code = [](Isa isa) { return kernels<BaselineGemmKernels>(isa).i16_acc64; }},
#if defined(__x86_64__) || defined(__aarch64__)
    {.name = "bf16",
     .required_feature = &Target::bf16,
     .a_type = DType::bfloat16,
     .b_type = DType::bfloat16,
     .accumulator_type = DType::float32,
     .pack = pack_bfloat16_panel,
     .cost = 0.5,
     .is_exact_for = suits_bfloat16,
     .code = [](Isa /*isa*/) { return kernels_for<Bf16GemmKernels, widest_isa>().bf16; }},
#endif
#if defined(__x86_64__)
    {.name = "i16-i8",
     .required_feature = nullptr,
     .a_type = DType::int16,
     .b_type = DType::int8,
     .accumulator_type = DType::int32,
     .pack = pack_int8_panel,
     .cost = 0.75,
     .is_exact_for = suits_int8_weights,
     .code = [](Isa isa) { return kernels<X86GemmKernels>(isa).i16_i8; }},
    {.name = "i7",
     .required_feature = nullptr,
     .a_type = dot_product_a_type,
     .b_type = DType::int8,
     .accumulator_type = DType::int32,
     .pack = pack_int8_panel,
     .cost = 0.6,
     .is_exact_for = suits_7_bit_weights,
     .code = [](Isa isa) { return kernels<X86GemmKernels>(isa).i7; }},
    {.name = "i8-vnni",
     .required_feature = &Target::dot_products,
     .a_type = dot_product_a_type,
     .b_type = DType::int8,
     .accumulator_type = DType::int32,
     .pack = pack_int8_panel,
     .cost = 0.25,
     .is_exact_for = suits_dot_products,
     .code = [](Isa isa) { return vnni_gemm_kernels(isa).i8; }},
#elif defined(__aarch64__)
    {.name = "f16",
     .required_feature = &Target::fp16,
     .a_type = DType::float16,
     .b_type = DType::float16,
     .accumulator_type = DType::float16,
     .pack = pack_float_panel,
     .cost = 0.5,
     .is_exact_for = has_operands_of<DType::float16>,
     .code = [](Isa isa) { return kernels<ArmGemmKernels>(isa).f16; }},
    {.name = "i8-sdot",
     .required_feature = &Target::dot_products,
     .a_type = dot_product_a_type,
     .b_type = DType::int8,
     .accumulator_type = DType::int32,
     .pack = pack_int8_panel,
     .cost = 0.25,
     .is_exact_for = suits_dot_products,
     .code = [](Isa isa) { return kernels<ArmGemmKernels>(isa).i8_sdot; }},
    {.name = "i8-i8mm",
     .required_feature = &Target::i8mm,
     .a_type = dot_product_a_type,
     .b_type = DType::int8,
     .accumulator_type = DType::int32,
     .pack = pack_int8_panel,
     .cost = 0.125,
     .is_exact_for = suits_dot_products,
     .code = [](Isa isa) { return kernels<ArmGemmKernels>(isa).i8_i8mm; }},
#endif
};

}  // namespace

std::vector<const Microkernel*> supported_microkernels(Target target) {
  std::vector<const Microkernel*> supported;
  for (const Microkernel& kernel : microkernel_table) {
    if (kernel.required_feature != nullptr && !(target.*kernel.required_feature)) continue;
    supported.insert(std::ranges::upper_bound(supported, kernel.cost, {}, &Microkernel::cost),
                     &kernel);
  }
  return supported;
}

const Microkernel* choose_microkernel(const GemmProblem& problem, Target target) {
  const Microkernel* cheapest = nullptr;
  for (const Microkernel& kernel : microkernel_table) {
    if (kernel.required_feature != nullptr && !(target.*kernel.required_feature)) continue;
    const bool is_cheaper = cheapest == nullptr || kernel.cost < cheapest->cost;
    if (is_cheaper && kernel.is_exact_for(problem)) cheapest = &kernel;
  }
  return cheapest;
}

const Microkernel& f32_microkernel(Target target) {
  return *choose_microkernel({DType::float32, DType::float32, DType::float32}, target);
}

}  // namespace falconet::cpu
