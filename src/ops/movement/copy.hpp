#pragma once

// The two primitives to which all data movement comes down.

#include "ir/graph.hpp"

namespace falconet::ops {

/// The same bytes under another type of equal byte size. It costs nothing in a run.
struct Reshape final : Op {
  Type type;

  std::string_view name() const override { return "Reshape"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_view() const override { return true; }
};

/// A box of elements taken from one input. Offsets and strides count elements of the flat arrays.
/// A source stride may be zero or negative.
struct CopyRegion {
  int input = 0;
  Shape extents;
  int64_t source_offset = 0;
  Shape source_strides;
  int64_t target_offset = 0;
  Shape target_strides;

  /// The same copy with axes of extent 1 dropped, and neighbours merged where both sides allow.
  /// It keeps at least one axis.
  CopyRegion simplified() const;
};

/// Regions that together write each element of the result exactly once.
struct Copy final : Op {
  Type type;
  std::vector<CopyRegion> regions;

  std::string_view name() const override { return "Copy"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
};

/// Adds a Copy of the regions that aren't empty, simplified, or a Reshape if no byte would move.
Value copy(const Values& inputs, Type type, const std::vector<CopyRegion>& regions);

/// Adds a Reshape, unless x has that type already. A view of a view reads the first one's input.
Value view(Value x, Type type);

}  // namespace falconet::ops
