#pragma once

// The GEMM microkernels behind Conv and MatMul, and the table that lists them.
//
// A microkernel computes some rows of A (the activations) times one panel of B (a few packed
// columns of the weights). It walks the depth, K, in k-steps. A k-step is the depth that one
// multiply instruction consumes: one element for float32, or four for an int8 dot product.
//
// A is addressed through tables of offsets, as in an indirect GEMM, so a convolution needs no
// im2col. A segment is a stretch of the depth that is contiguous in A, such as one row of a
// convolution's window with all its channels.

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/output_params.hpp"
#include "backends/cpu/target.hpp"
#include "base/dtype.hpp"

namespace falconet::cpu {

/// The arguments of one call of a microkernel. Offsets and strides are in bytes.
struct GemmArgs {
  /// K-step k of row i is at a + row_offsets[i] + k_offsets[k].
  const std::byte* a = nullptr;
  const int32_t* row_offsets = nullptr;
  const int32_t* k_offsets = nullptr;
  int64_t rows = 0;
  int64_t k_steps = 0;
  /// The last segment may be shorter.
  int64_t k_steps_per_segment = 1;

  /// Its layout is [k-step][column][depth within the k-step], with the columns padded to a multiple
  /// of MicrokernelCode::column_multiple.
  const std::byte* panel = nullptr;
  int columns = 0;
  /// Memory to prefetch meanwhile, usually the next panel. It is never read.
  std::span<const std::byte> prefetch;

  /// The first value of each column's accumulators, in their type. It is padded like the panel.
  const void* bias = nullptr;
  /// For a quantised output, the scale that requantises each column. It is padded like the panel.
  const float* multipliers = nullptr;
  /// May be null. An 8-bit microkernel adds entry i to every sum of row i, which corrects for the
  /// weights' zero point.
  const int32_t* row_terms = nullptr;
  /// May be null, or `out` itself. A float microkernel adds it to the sums before it clamps them.
  const std::byte* residual = nullptr;
  int64_t residual_stride = 0;

  OutputParams output_params;
  std::byte* out = nullptr;
  int64_t out_stride = 0;
  /// Unless it is 0, a float microkernel prefetches the memory this far past each row of the output
  /// and of the residual.
  int64_t output_prefetch_distance = 0;
};

/// A microkernel as it is compiled for one instruction set.
struct MicrokernelCode {
  void (*multiply)(const GemmArgs&);
  /// The bytes of a row of A that one k-step reads.
  int k_step_bytes;
  /// A panel's width is a multiple of `column_multiple`, and at most `panel_columns`.
  int column_multiple;
  int panel_columns;
  /// Rounds float32 activations to A's type. It is null unless the microkernel is for those.
  /// `to` may be `from` itself.
  void (*narrow)(const float* from, std::byte* to, int64_t count) = nullptr;
};

/// The facts about a Conv or MatMul that decide which microkernels suit it.
struct GemmProblem {
  DType x;
  DType weights;
  DType result;
  bool is_result_quantised = false;
  bool has_run_time_zero_point = false;
  /// Whether every integer sum, with its bias, is sure to fit in int32.
  bool sums_fit_int32 = false;
  /// Whether all the output channels of the weights have the same zero point.
  bool has_one_weight_zero_point = false;
  /// Whether it is a large dense layer, whose time for a few rows goes on reading the weights, and
  /// those fit in int8 when their zero point is subtracted.
  bool gains_from_int8_weights = false;
  /// Whether B is packed once, has too few columns to fill a vector, and is deep enough to fill one
  /// with partial sums instead.
  bool is_narrow = false;
  /// Whether every weight, as an int8, is from -64 to 64. ONNX Runtime's quantiser makes such
  /// weights when it is given `reduce_range`.
  bool has_7_bit_weights = false;
};

struct PanelLayout;
struct WeightMatrix;

/// Writes one panel of `b` in the order that a microkernel reads. For integers, it also writes to
/// `sums` the sum of each column's weights less their zero point. It allocates nothing.
using PackFunction = void (*)(const PanelLayout& layout, int64_t panel, const WeightMatrix& b,
                              std::byte* to, int32_t* sums);

/// One row of the table in microkernels.cpp.
struct Microkernel {
  /// It appears in the names of steps, as in "gemm f32 avx2".
  std::string_view name;
  /// The optional CPU feature that it needs, or null.
  bool Target::* required_feature;
  /// The types that it reads from A and from the packed B.
  DType a_type;
  DType b_type;
  /// The type of its sums, and so of its bias.
  DType accumulator_type;
  PackFunction pack;
  /// The rough time of a multiply-add, where float32's is 1. It serves only to rank the rows.
  double cost;
  bool (*is_exact_for)(const GemmProblem& problem);
  MicrokernelCode (*code)(Isa isa);

  /// An 8-bit operand has no room to have its zero point subtracted, so the bias and the row terms
  /// correct for that. Operands that are widened to int16 lose their zero points as they widen.
  bool keeps_zero_points() const { return is_8_bit(a_type); }
};

/// The rows of the table that a target can run, cheapest first.
std::vector<const Microkernel*> supported_microkernels(Target target);

/// Returns the cheapest microkernel that the target can run and that is exact for the problem, or
/// null if there is none.
const Microkernel* choose_microkernel(const GemmProblem& problem, Target target);

/// The choice for float32 operands, which every target has.
const Microkernel& f32_microkernel(Target target);

/// The type of A that the CPU's int8 dot products take. B is int8 on every architecture.
#if defined(__x86_64__)
constexpr DType dot_product_a_type = DType::uint8;
#else
constexpr DType dot_product_a_type = DType::int8;
#endif

// The code that the table's rows point to. Each struct is defined by the `*_simd.cpp` files that
// are compiled for the instruction sets that have it.

struct BaselineGemmKernels {
  MicrokernelCode f32, i16, i16_acc64;
};
struct NarrowGemmKernels {
  MicrokernelCode f32;
};
struct X86GemmKernels {
  MicrokernelCode i16_i8, i7;
};
struct Bf16GemmKernels {
  MicrokernelCode bf16;
};
struct VnniGemmKernels {
  MicrokernelCode i8;
};
struct ArmGemmKernels {
  MicrokernelCode f16, i8_sdot, i8_i8mm;
};

/// The kernels that bring A into a microkernel's form.
struct GemmInputKernels {
  /// Widens `count` 8-bit elements to int16, and subtracts their zero point.
  void (*widen)(const std::byte* from, DType dtype, int32_t zero_point, int16_t* to, int64_t count);
  /// Turns int8 into uint8 by adding 128, or the reverse.
  void (*flip_signs)(const std::byte* from, std::byte* to, int64_t count);
  /// Computes GemmArgs::row_terms: `factor` times the sum of each row of A, whose segments each
  /// have `length` elements before their padding.
  void (*row_terms)(const GemmArgs& args, int64_t length, int32_t factor, int32_t* terms);
  /// Multiplies each channel of some pixels by its own factor.
  void (*scale_channels)(const float* from, const float* factors, float* to, int64_t pixels,
                         int64_t channels);
};

}  // namespace falconet::cpu
