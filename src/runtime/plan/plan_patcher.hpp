#pragma once

#include "runtime/plan/executable.hpp"

namespace falconet {

/// Derives executables from an earlier one of the same BoundGraph, by replacing only the kernels of
/// the nodes that vary. From one token to the next, a decoder changes little but its attention, so
/// this saves visiting its other steps and planning its memory.
class PlanPatcher {
 public:
  /// Takes a graph that has just been compiled with this memo, and takes the nodes that had changed
  /// for those that vary. No entry of the memo may hold such a node. `value_count` is the graph's
  /// from before the compilation.
  PlanPatcher(const Uses& uses, const StepMemo& memo, int value_count);

  /// Whether few enough nodes vary for patching to repay the memory that `room_for` adds.
  bool is_worthwhile() const { return is_worthwhile_; }

  /// The bytes of the arena to set aside for a value, so that it can grow.
  size_t room_for(Value value) const;

  /// Notes which steps vary, in a plan that was made with `room_for`. Returns false if one of them
  /// can't be replaced alone, such as a copy that the memory planner made.
  bool record(const MemoryPlan& plan, const StepMemo& memo);

  /// The executable that was made from the recorded plan.
  std::optional<Executable> original;

  /// The executable for the graph as it is now bound. It gives nothing if another node has changed,
  /// if a node now needs other steps, or if a value has outgrown its room.
  std::optional<Executable> patch(const std::vector<bool>& changed_nodes, CompileContext context,
                                  const Placement& placement, int threads) const;

 private:
  /// A step that varies.
  struct Slot {
    size_t position = 0;
    /// The ids of its operands, with -1 for an absent one.
    std::vector<int> inputs;
    std::vector<int> outputs;
    /// The most bytes that each output may take.
    std::vector<size_t> rooms;

    bool suits(const Step& step) const;
  };

  bool varies(Value value) const;

  /// By a node's id.
  std::vector<bool> varies_;
  /// The nodes that the memo doesn't cover, in order.
  std::vector<const Node*> nodes_;
  /// Values from this id on were added by a backend, and last for one compilation.
  int value_count_ = 0;
  bool is_worthwhile_ = false;
  const Backend* backend_ = nullptr;
  std::vector<Slot> slots_;
};

}  // namespace falconet
