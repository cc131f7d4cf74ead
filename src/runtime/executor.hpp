#pragma once

#include <deque>
#include <set>
#include "runtime/buffer_pool.hpp"
#include "runtime/memory_trimmer.hpp"
#include "runtime/model.hpp"
#include "runtime/plan/stage_planner.hpp"

namespace falconet {

/// A value during a run. Nothing writes to its buffer once it is filled, so copies may share it.
struct RuntimeValue {
  std::shared_ptr<const ValueType> value_type;
  /// Empty unless it is a tensor.
  Buffer buffer;
};

/// A list of values, in which a sequence is followed by its items.
using RuntimeValues = std::vector<RuntimeValue>;

/// Offers memory for a region's outputs, once their types are known.
class Destination {
 public:
  /// Memory that suits the output and overlaps no other tensor, or null. It may go unused.
  virtual std::byte* place(size_t output, const ValueType& value_type) = 0;

 protected:
  ~Destination() = default;
};

/// Runs regions stage by stage, planning each stage when it first meets it. A run that meets only
/// known stages allocates nothing.
class Executor {
 public:
  Executor(Model::Impl& model, Placement backends, int threads);

  /// Replaces the region's inputs and the states, in `values`, with its outputs and the new states.
  /// Returns whether it used only prepared plans.
  bool run(const Region& region, RuntimeValues& values, Destination* destination);

  /// Makes the region's first plan for these values, whose buffers aren't needed.
  void plan(const Region& region, const RuntimeValues& values) { first_plan(region, values, 0); }

  /// Between runs, frees the plans, their weights, the arena and the free buffers.
  void release_memory();

  /// The pool is declared first so that it is destroyed last, since the other members hold its
  /// buffers.
  BufferPool pool;
  Placement placement;
  PlanCache plans;
  Workspace workspace;
  StagePlanner planner;
  MemoryTrimmer trimmer{workspace.arena, pool};
  /// If set, it is called before each stage runs, with the addresses of the graph's inputs.
  std::function<void(const Plan&, std::span<std::byte* const> inputs)> observer;

 private:
  /// A scan output of a loop: the rows that its iterations have produced so far.
  struct StackedOutput {
    std::shared_ptr<ValueType> value_type = std::make_shared<ValueType>();
    Buffer buffer;
  };

  /// Scratch vectors for one level of nested control flow. They outlive the run, so that the next
  /// one allocates nothing.
  struct ControlFlowScratch {
    RuntimeValues values;
    RuntimeValues invariants;
    std::vector<StackedOutput> stacks;
  };

  void run_region(const Region& region, RuntimeValues& values, int depth, Destination* destination);
  SharedPlan first_plan(const Region& region, const RuntimeValues& values, int depth);
  SharedPlan plan_after_read(const Plan& before, RuntimeValues& values, int depth);
  SharedPlan plan_after_control(const Plan& before, RuntimeValues& values, int depth);
  /// Plans a stage, and adds the plan to the cache under `key_`.
  SharedPlan make_plan(const StageStart& start, const RuntimeValues& values, int depth);
  void execute(Plan& plan, RuntimeValues& values, Destination* destination);

  void run_loop(const Operator& op, ControlFlowScratch& scratch, int depth);
  void add_row(const Operator& op, StackedOutput& stack, const RuntimeValue& row,
               int64_t rows_before);

  Model::Impl& model_;
  /// The start of each stage that has been planned at least once, for any shapes.
  std::set<std::pair<const Region*, size_t>> planned_starts_;
  int64_t iterations_ = 0;
  std::shared_ptr<const ValueType> counter_type_;
  RuntimeValue true_condition_;

  // Scratch storage that outlives the run, so that the next one allocates nothing.
  PlanKey key_;
  std::deque<ControlFlowScratch> control_scratch_;
  std::vector<std::byte*> input_addresses_;
  std::vector<std::byte*> output_addresses_;
  std::vector<Buffer> outputs_;
  RuntimeValues results_;
};

}  // namespace falconet
