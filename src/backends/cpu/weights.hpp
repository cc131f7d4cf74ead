#pragma once

#include "backends/cpu/packing.hpp"

namespace falconet::cpu {

/// The four inputs of a Conv or MatMul, and the ElementType of its result.
struct Operands {
  explicit Operands(const Node& node);

  Value x;
  Value weights;
  Value bias;
  Value zero_point;
  ElementType result;

  bool is_constant() const { return weights.is_constant() && (!bias || bias.is_constant()); }

  /// Whether every sum of `depth` products, and the bias, is sure to fit in int32.
  bool fits_32_bits(int64_t depth) const;

  /// The fastest arithmetic that is exact for them.
  Arithmetic arithmetic(int64_t depth, Target target) const;

  /// Those of constant weights, perhaps unaligned.
  Bytes weight_bytes() const;

  /// The start of a WeightCache key for whatever is made from the weights, bias and quantisation.
  Digest digest(std::string_view purpose, Target target) const;
};

/// x's zero point in the form that A takes: as `byte_operand`, subtracted already, or as it is.
inline int32_t staged_zero(Arithmetic arithmetic, DType dtype, int32_t zero_point) {
  if (arithmetic == Arithmetic::bytes)
    return zero_point + byte_offset(byte_operand) - byte_offset(dtype);
  return is_8_bit(dtype) ? 0 : zero_point;
}

/// What a product needs for each of its columns, padded as its panels are.
struct ColumnData {
  /// The most bytes that each array takes for a column.
  static constexpr int64_t bytes = 8 + 4 + 4;

  /// Lays the arrays out in `memory`.
  ColumnData(std::byte* memory, int64_t columns)
      : bias(memory),
        multipliers(reinterpret_cast<float*>(memory + 8 * columns)),
        sums(reinterpret_cast<int32_t*>(memory + 12 * columns)) {}

  /// In the type of the product's sums, less A's zero point times the column's sum.
  std::byte* bias;
  float* multipliers;
  int32_t* sums;
};

/// Packs the weights and bias of a contraction, when a plan is made or, if they aren't constant,
/// in every run. It keeps nothing of the graph.
class Packer {
 public:
  /// Group follows group along the weights' columns.
  Packer(const Operands& operands, PanelLayout layout, int64_t groups, bool depth_is_innermost);

  const PanelLayout layout;
  const int64_t groups;

  int64_t columns() const { return groups * layout.padded_columns; }
  int64_t panel_bytes() const { return layout.offset_of(columns()); }
  int64_t byte_size() const { return panel_bytes() + columns() * ColumnData::bytes; }
  ColumnData column_data(const std::byte* packed) const {
    return {const_cast<std::byte*>(packed) + panel_bytes(), columns()};
  }

  /// Writes some panels, counted across the groups, to their places in `byte_size()` bytes.
  /// Returns early if the call is cancelled.
  void pack(const std::byte* weights, const std::byte* bias, Span panels, std::byte* packed) const;

  /// The packed form of constant operands.
  std::shared_ptr<const Bytes> pack_once(const Operands& operands, const Lowering& lowering) const;

 private:
  ElementType x_;
  ElementType weights_;
  ElementType result_;
  DType bias_type_;
  bool depth_is_innermost_;
  /// `staged_zero`, or 0 if the zero point comes at run time.
  int32_t zero_;
};

}  // namespace falconet::cpu
