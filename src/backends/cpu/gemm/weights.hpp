#pragma once

// The operands of a Conv or MatMul, and the packing of its weights, bias and quantisation scales.

#include "backends/cpu/gemm/packing.hpp"

namespace falconet::cpu {

/// The four inputs of a Conv or MatMul, and the element type of its result. `bias` may be absent.
/// `zero_point` is present only if x's zero point comes at run time.
struct ContractionOperands {
  explicit ContractionOperands(const Node& node);

  Value x;
  Value weights;
  Value bias;
  Value zero_point;
  ElementType result;
  /// Present only if a pointwise float32 convolution is to multiply x by it first. It has a factor
  /// for each channel of each image.
  Value channel_factors;

  bool is_constant() const { return weights.is_constant() && (!bias || bias.is_constant()); }

  /// Whether every sum of `depth` products, and the bias, is sure to fit in int32.
  bool sums_fit_int32(int64_t depth) const;

  /// The problem as far as its types decide it. What depends on the weights' values or the depth is
  /// assumed to be the worst, so a microkernel that takes this takes the real problem too.
  GemmProblem worst_case_problem() const;

  /// The problem for sums of `depth` products, apart from `is_narrow` and `has_7_bit_weights`.
  GemmProblem problem(int64_t depth) const;

  /// As in GemmProblem. It is false for weights that would have to be computed to find out.
  bool has_7_bit_weights(WeightCache& cache) const;

  /// The start of a WeightCache key for anything that is made from the weights, bias and
  /// quantisation.
  Digest digest(std::string_view purpose, Target target) const;
};

/// Returns the value that stands for zero in A, once an x of `dtype` has been converted for
/// `kernel`.
inline int32_t zero_point_in_a(const Microkernel& kernel, DType dtype, int32_t zero_point) {
  if (kernel.keeps_zero_points())
    return zero_point + int8_offset(kernel.a_type) - int8_offset(dtype);
  return is_8_bit(dtype) ? 0 : zero_point;
}

/// The arrays that follow the panels of a packed B. Each has an entry for every column, padding
/// included.
struct ColumnData {
  /// The bytes that the three arrays reserve for one column.
  static constexpr int64_t bytes = 8 + 4 + 4;

  /// Lays the arrays out in `memory`.
  ColumnData(std::byte* memory, int64_t columns)
      : bias(memory),
        multipliers(reinterpret_cast<float*>(memory + 8 * columns)),
        sums(reinterpret_cast<int32_t*>(memory + 12 * columns)) {}

  /// It has the accumulators' type. For integers, A's zero point times the column's sum has been
  /// subtracted.
  std::byte* bias;
  float* multipliers;
  /// The sum of each column's weights, less their zero point.
  int32_t* sums;
};

/// Packs the weights and bias of a Conv or MatMul: once if they are constant, and otherwise in
/// every run. It keeps no reference to the graph.
class WeightPacker {
 public:
  /// The groups of a grouped convolution follow one another along B's columns, and `layout`
  /// describes one group. `depth_is_innermost` is true of a convolution's weights, and of a
  /// transposed B.
  WeightPacker(const ContractionOperands& operands, PanelLayout layout, int64_t groups,
               bool depth_is_innermost);

  const PanelLayout layout;
  const int64_t groups;
  /// Whether every panel is packed into the same memory, and so must be used before the next is
  /// packed.
  bool holds_one_panel = false;

  int64_t columns() const { return groups * layout.padded_columns; }
  int64_t panel_bytes() const { return layout.offset_of(columns()); }
  /// Where the panel that starts at `column` lies in the packed memory.
  int64_t panel_offset(int64_t column) const {
    return holds_one_panel ? 0 : layout.offset_of(column);
  }
  int64_t byte_size() const { return column_data_offset() + columns() * ColumnData::bytes; }
  ColumnData column_data(const std::byte* packed) const {
    return {const_cast<std::byte*>(packed) + column_data_offset(), columns()};
  }

  /// The memory that packing a panel reads. It is empty if that isn't one piece, or if there is no
  /// such panel.
  std::span<const std::byte> source_of(const std::byte* weights, int64_t panel) const;

  /// Packs some `panels`, which are numbered across all the groups, into their places in `packed`,
  /// which has `byte_size()` bytes. Returns early if the call is cancelled.
  void pack(const std::byte* weights, const std::byte* bias, IndexRange panels,
            std::byte* packed) const;

  /// Packs constant operands, or finds them packed already in the weight cache.
  std::shared_ptr<const Bytes> pack_once(const ContractionOperands& operands,
                                         const StepBuilder& builder) const;

 private:
  int64_t column_data_offset() const {
    return holds_one_panel ? layout.offset_of(layout.width_of(0)) : panel_bytes();
  }

  /// The columns of one group of B, where all the groups start at `weights`.
  WeightMatrix matrix_of(int64_t group, const std::byte* weights) const;

  /// Writes the original weights from their packed form.
  void unpack(const std::byte* packed, std::byte* weights) const;

  Packing packing_of(const ContractionOperands& operands) const;

  ElementType x_;
  ElementType weights_;
  ElementType result_;
  DType bias_type_;
  bool depth_is_innermost_;
  /// A's zero point, or 0 if that comes at run time and so can't be folded into the bias.
  int32_t zero_;
};

}  // namespace falconet::cpu
