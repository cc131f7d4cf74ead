#pragma once

// The tensors of an Arm NN file: their declared types, and the contents of constants.

#include "formats/field_notices.hpp"
#include "ops/linear/compact_weights.hpp"

namespace falconet::armnn {

/// What the file says of a tensor. Arm NN may leave a shape, or some extents, to be inferred.
struct DeclaredType {
  ElementType element;
  /// It is unset if the rank is open. An open extent is -1.
  std::optional<Shape> shape;

  bool is_fixed() const { return shape && std::ranges::count(*shape, -1) == 0; }
};

/// A list of uint32, widened.
Shape unsigned_list(const Table& table, int field);

/// Reads a TensorInfo.
DeclaredType read_type(const Table& info, FieldNotices& notices);

/// Reads a ConstTensor. The axis of its scales isn't checked yet, since old files give a wrong one
/// for depthwise weights.
ops::ConstantTensor read_constant(const Table& tensor, FieldNotices& notices);

/// Gives a layer's result its declared type. As in Arm NN with `AllowExpandedDims`, the shapes may
/// differ by axes of extent 1, which is also how Arm NN spells most scalars.
Value conform(Value x, const DeclaredType& declared);

}  // namespace falconet::armnn
