#pragma once

// Ops that have no inputs: counting and random numbers.

#include <optional>

#include "ir/graph.hpp"

namespace falconet::ops {

/// The vector 0, 1, ... count - 1.
struct Iota final : Op {
  SymInt count = 0;
  DType dtype = DType::int64;

  std::string_view name() const override { return "Iota"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  SharedOp rebound(const SymIntUpdate& update) const override;
};

/// The positions along one axis of a tensor of rank `rank`, shaped to broadcast against it.
Value iota(Graph& graph, SymInt count, DType dtype, int axis = 0, int rank = 1);

/// Random float32 numbers, uniform in [0, 1) or standard normal, that differ from run to run. With
/// a seed, every plan produces the same sequence.
struct Random final : Op {
  SymShape shape;
  bool normal = false;
  std::optional<std::uint64_t> seed;

  std::string_view name() const override { return "Random"; }
  std::string attributes() const override;
  std::vector<Type> result_types(const Values& inputs) const override;
  bool is_pure() const override { return false; }
  SharedOp rebound(const SymIntUpdate& update) const override;
};

}  // namespace falconet::ops
