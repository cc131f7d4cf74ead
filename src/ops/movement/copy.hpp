#pragma once

// Reshape and Copy, the two primitives into which all data movement with a fixed pattern
// decomposes.

#include "ir/graph.hpp"

namespace falconet::ops {

/// A view of the same bytes as another type of equal byte size. It costs nothing in a run.
struct Reshape final : Op {
  Type type;

  std::string_view name() const override { return "Reshape"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_view() const override { return true; }
  SharedOp rebound(const SymIntUpdate& update) const override;
  std::optional<SymShape> fold_shapes(const Values& inputs) const override;
};

/// A strided copy of `extents` elements from one input into the result. Offsets and strides count
/// elements of the flat arrays. A source stride may be zero, which broadcasts, or negative.
struct CopyRegion {
  int input = 0;
  SymShape extents;
  SymInt source_offset = 0;
  SymShape source_strides;
  SymInt target_offset = 0;
  SymShape target_strides;

  /// The same copy with axes of extent 1 dropped, and neighbours merged where both sides allow.
  /// It keeps at least one axis.
  CopyRegion simplified() const;
};

/// Assembles a result from regions of its inputs. Together, the regions write each element exactly
/// once.
struct Copy final : Op {
  Type type;
  std::vector<CopyRegion> regions;

  std::string_view name() const override { return "Copy"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  SharedOp rebound(const SymIntUpdate& update) const override;
  std::optional<SymShape> fold_shapes(const Values& inputs) const override;
  SharedCompactTensor fold_compact_form(const Values& inputs) const override;
  std::optional<Rearrangement> rearrangement(const Values& inputs) const override;
};

/// Adds a Copy of the non-empty regions, simplified. If no byte would move, it adds a Reshape
/// instead.
Value copy(const Values& inputs, Type type, const std::vector<CopyRegion>& regions);

/// Adds a Reshape, unless x has that type already. If x is itself a Reshape, the new one reads x's
/// input directly.
Value view(Value x, Type type);

}  // namespace falconet::ops
