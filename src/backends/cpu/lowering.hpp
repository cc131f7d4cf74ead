#pragma once

// How nodes become steps. Each op has a `refuse_` and a `lower_` function, in the file of its
// family, and a line in the table in cpu.cpp.

#include <unordered_set>

#include <algorithm>
#include "backends/backend.hpp"
#include "backends/cpu/target.hpp"
#include "base/call_context.hpp"
#include "base/footprint.hpp"

namespace falconet::cpu {

/// Why a node can't run here, or nothing if it can.
using Refusal = std::optional<std::string>;

/// The state of compiling one partition.
class Lowering {
 public:
  Lowering(std::span<const Node* const> partition, const CompileContext& context, Target target);

  const CompileContext& context;
  const Target target;

  /// Appends the steps of a node. It may be one that a lowering has just added to the graph.
  void lower(const Node& node);

  /// Appends a step that reads all of the node's inputs and writes its outputs, for the caller to
  /// adjust. The target's name is added to `name`.
  Step& add_step(const Node& node, std::string_view name, std::unique_ptr<const Kernel> kernel,
                 int64_t tasks = 1, size_t scratch_size = 0);

  /// Into how many tasks to split `units` independent pieces that take `nanoseconds` in all on one
  /// core. The count follows the work: a small step stays on the calling thread.
  int64_t task_count(double nanoseconds, int64_t units) const;

  /// The one reader of `value` if it is in this partition and no step has absorbed it, or null.
  const Node* absorbable_reader(Value value) const;

  /// Notes that the step being made does this later node's work too. The step then runs in that
  /// node's turn, when its other inputs are ready.
  void absorb(const Node& node);

  /// Lowers the whole partition.
  std::vector<Step> run();

 private:
  std::span<const Node* const> partition_;
  std::unordered_set<const Node*> pending_;
  const Node* last_absorbed_ = nullptr;
  std::vector<Step> steps_;
};

/// The units [begin, end) that fall to one of `tasks` equal tasks.
struct Span {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

inline Span share_of(int64_t units, int64_t task, int64_t tasks) {
  if (tasks == 1) return {0, units};
  return {units * task / tasks, units * (task + 1) / tasks};
}

/// The estimated nanoseconds of work between a kernel's checks for cancellation. A check costs a
/// ten-thousandth of this, and an estimate that is a hundred times too low still stops in time.
constexpr double check_interval = 250'000;

/// Calls `work(piece)` for consecutive pieces of `units` that have at most `piece_size` each, and
/// leaves the rest undone if the call is cancelled. Work that fits one piece makes no check.
template <class Work>
void in_pieces(Span units, int64_t piece_size, const Work& work) {
  for (int64_t begin = units.begin; begin < units.end; begin += piece_size) {
    if (begin > units.begin && should_stop()) return;
    work(Span{begin, std::min(begin + piece_size, units.end)});
  }
}

/// How many of `units` like pieces of work, which take `nanoseconds` in all, fit `check_interval`.
inline int64_t units_between_checks(int64_t units, double nanoseconds) {
  const double fitting = static_cast<double>(units) / std::max(nanoseconds / check_interval, 1.0);
  return std::max<int64_t>(static_cast<int64_t>(fitting), 1);
}

}  // namespace falconet::cpu
