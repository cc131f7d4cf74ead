#pragma once

// The interface through which a lowering turns a node into steps. A lowering is a `lower_` function
// in lowerings.hpp: it chooses a kernel, prepares that kernel's tables and weights, and adds the
// step here.

#include "backends/backend.hpp"
#include "backends/cpu/index_range.hpp"
#include "backends/cpu/target.hpp"
#include "base/call_context.hpp"
#include "base/footprint.hpp"

namespace falconet::cpu {

/// The reason why this backend can't run a node, or nothing if it can.
using Refusal = std::optional<std::string>;

/// Collects the steps of one partition while its nodes are lowered.
class StepBuilder {
 public:
  StepBuilder(std::span<const Node* const> partition, const CompileContext& context, Target target);

  const CompileContext& context;
  const Target target;

  /// Lowers a node. A lowering may call this for a helper node that it has just added to the graph,
  /// such as a transpose of an operand.
  void lower(const Node& node);

  /// Appends a step that reads all of the node's inputs and writes its outputs. The caller may then
  /// change those lists. The target's name is added to `name`.
  Step& add_step(const Node& node, std::string_view name, std::unique_ptr<const Kernel> kernel,
                 int64_t tasks = 1, uint64_t scratch_size = 0);

  /// Returns the number of tasks for `units` independent pieces of work that take `nanoseconds` in
  /// all on one core. A small step gets one task, and so stays on the calling thread.
  int64_t task_count(double nanoseconds, int64_t units) const;

  /// Returns the node that reads `value`, if it could be fused into the step that is being made: it
  /// is the only reader, is in this partition, and isn't yet part of a step. Otherwise returns
  /// null.
  const Node* absorbable_reader(Value value) const;

  /// Whether the node is in this partition, and isn't yet part of a step.
  bool is_pending(const Node& node) const { return is_pending_[node.id]; }

  /// Records that the step that is being made also does this later node's work. The step then runs
  /// in that node's turn, when the node's other inputs are ready.
  void absorb(const Node& node);

  /// Lowers the whole partition, and returns its steps in the order in which they run.
  std::vector<Step> build();

 private:
  /// Lowers the node, unless the context's memo has its steps from an earlier shape.
  void lower_or_recall(const Node& node);

  std::span<const Node* const> partition_;
  /// By a node's id, whether it is in the partition and not yet part of a step.
  std::vector<bool> is_pending_;
  /// The ids of the later nodes that the steps being made have absorbed, in order.
  std::vector<size_t> absorbed_;
  std::vector<Step> steps_;
};

}  // namespace falconet::cpu
