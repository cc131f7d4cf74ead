#pragma once

// The part of specialising that calls each operator's translation, inlines calls and decided
// branches, and unrolls loops.

#include <optional>

#include "passes/specialise.hpp"

namespace falconet {

/// The values of a region's slots in one pass through it.
class SlotValues {
 public:
  SlotValues(const Region& region, Graph& graph, bool has_states);

  /// Whether the region's outputs or the states may depend on that operator.
  bool needs(size_t op) const { return needed_[op]; }

  /// The slots that have been written, and that an output or an operator from `op` on reads.
  std::vector<Slot> live_slots(size_t op) const;

  Values read(const std::vector<Slot>& slots);
  void write(const std::vector<Slot>& slots, const Values& values);
  void replace(Value old_value, Value new_value);

 private:
  const Region& region_;
  Graph& graph_;
  std::vector<std::optional<Value>> values_;
  std::vector<bool> needed_;
  /// One more than the position of each slot's last reader, or 0.
  std::vector<size_t> read_until_;
};

/// Thrown through translations, which must let it pass, to end a stage before an operator.
struct StageCut {
  /// The value whose contents the operator has to know; absent if the executor has to run `body`.
  Value wanted;
  const Region* body = nullptr;
};

/// Adds operators to a graph.
class Translator {
 public:
  Translator(Graph& graph, int depth);

  /// Translates or inlines one operator. If it throws StageCut, the caller must restore `states`;
  /// nothing else that matters has changed.
  void apply(const Operator& op, SlotValues& scope);

  Values states;

 private:
  Values translate(const Operator& op, const Values& inputs);
  Values inline_region(const Region& region, const Values& arguments);
  Values unroll(const Loop& loop, const Values& inputs);

  Graph& graph_;
  int depth_;
  int64_t operators_ = 0;
};

}  // namespace falconet
