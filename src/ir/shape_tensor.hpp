#pragma once

#include "ir/graph.hpp"

namespace falconet {

/// A small tensor whose elements are formulas of the open dimensions, such as the result of ONNX's
/// Shape. It stands where a plan for one shape would have a constant. Arithmetic on such tensors is
/// folded into new formulas, so that a Reshape that reads one gets extents with formulas.
struct ShapeTensor final : Op {
  /// Larger tensors aren't tracked element by element. This many hold the padding of rank 8.
  static constexpr int64_t max_size = 16;

  /// Its extents are fixed.
  Type type;
  /// An integer's value, or the bits of a float.
  SymShape words;

  std::string_view name() const override { return "ShapeTensor"; }
  std::string attributes() const override { return text("{} {}", type, words); }
  std::vector<Type> result_types(const Values& /*inputs*/) const override { return {type}; }
  SharedOp rebound(const SymIntUpdate& update) const override;
};

/// The ShapeTensor that computes `value`, or null.
const ShapeTensor* shape_tensor_of(Value value);

/// The elements of a tensor as ShapeTensor::words, and back. `type` isn't complex.
Shape words_of(const Type& type, const Bytes& elements);
Bytes elements_of(const Type& type, const Shape& words);

/// The words of a ShapeTensor, or of a constant that is as small as one. Otherwise nothing.
std::optional<SymShape> sym_words_of(Value value);

}  // namespace falconet
