#pragma once

#include <unordered_set>

#include "ir/bound_graph.hpp"
#include "runtime/plan/executable.hpp"

namespace falconet {

/// Derives executables from an earlier one of the same BoundGraph, by replacing only the kernels of
/// the nodes that vary. That saves visiting the other steps, and planning memory. From one token to
/// the next, a decoder changes little but its attention. An encoder changes most of its steps, but
/// its blocks are alike, so many of them can share one new kernel.
class PlanPatcher {
 public:
  /// Takes a graph that has just been compiled with this memo, and takes the nodes that had changed
  /// for those that vary. No entry of the memo may hold such a node. `value_count` is the graph's
  /// from before the compilation. `graph` must outlive this.
  PlanPatcher(const BoundGraph& graph, const StepMemo& memo, int value_count);

  /// What the memory plan must allow for, so that the values that vary can change size. It refers
  /// to this object.
  MemorySlack slack() const;

  /// Whether the plan for these steps is worth that slack, as far as the steps show.
  bool suits(const std::vector<Step>& steps, const StepMemo& memo);

  /// Notes which steps vary, in a plan that was made of those steps with `slack`. Returns false if
  /// one of them can't be replaced alone, such as a copy that the memory planner made.
  bool record(const MemoryPlan& plan);

  /// The executable that was made from the recorded plan.
  std::optional<Executable> original;

  /// The executable for the graph as it is now bound. It gives nothing if another node has changed,
  /// if a node now needs other steps, if a value has outgrown its room, or if a new plan would be
  /// much smaller.
  std::optional<Executable> patch(CompileContext context, const Placement& placement,
                                  int threads) const;

 private:
  /// A step that varies.
  struct Slot {
    size_t position = 0;
    Values inputs;
    Values outputs;
    /// Its node, if other steps may share its kernel.
    const Node* plain_node = nullptr;
    /// The positions of the steps that can use the same kernel.
    std::vector<size_t> twins = {};
  };

  /// A value in the arena that varies, and the most bytes that it may take.
  struct Room {
    Value value;
    size_t size = 0;
  };

  bool varies(Value value) const;
  size_t room_for(Value value) const;
  /// An earlier slot whose kernel serves this step too, or null.
  Slot* twin_of(const Step& step, const Node* plain_node);
  bool suits_changes() const;
  bool suits_sizes() const;

  const BoundGraph* graph_;
  /// By a node's id.
  std::vector<bool> varies_;
  /// The nodes to lower again, in order: those that neither the memo nor a twin covers.
  std::vector<const Node*> nodes_;
  /// Values from this id on were added by a backend, and last for one compilation.
  int value_count_ = 0;
  /// Whether the memo covers most of the nodes.
  bool is_mostly_fixed_ = false;
  const Backend* backend_ = nullptr;
  /// The kernels of the steps that vary, until they are recorded.
  std::unordered_set<const Kernel*> unrecorded_;
  std::vector<Slot> slots_;
  std::vector<Room> rooms_;
};

}  // namespace falconet
