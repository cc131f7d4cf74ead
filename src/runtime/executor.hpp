#pragma once

#include <deque>
#include <set>

#include "runtime/memory_trimmer.hpp"
#include "runtime/model.hpp"
#include "runtime/plan/stage_planner.hpp"
#include "runtime/runtime_value.hpp"

namespace falconet {

/// Offers memory for a region's outputs, once their types are known.
class Destination {
 public:
  /// Memory that suits the output and overlaps no other tensor, or null. It may go unused.
  virtual std::byte* place(size_t output, const ValueType& value_type) = 0;
  /// The same in the memory of the session's device, for a result that only the device uses. If it
  /// isn't null, it is used, and `place` isn't asked.
  virtual DeviceBuffer place_on_device(size_t /*output*/, const ValueType& /*value_type*/) {
    return nullptr;
  }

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

  /// The same, but neither observer sees it.
  void run_unobserved(const Region& region, RuntimeValues& values);

  /// Whether plans should update states in place, and leave them on the device. The debugging tools
  /// that keep graphs read a step's inputs on the host after it has run.
  bool can_update_in_place() const { return !planner.keeps_graphs; }
  bool can_keep_on_device() const { return placement.prefers_device() && !planner.keeps_graphs; }

  /// These two serve a graph that is not a region's, such as a training step. The first finds its
  /// plan in the cache, or else adds `make()`. The second replaces the plan's arguments, in
  /// `values`, with its results, and offers the first of those to `destination`.
  SharedPlan find_or_make(const PlanKey& key, const std::function<SharedPlan()>& make);
  void run(Plan& plan, RuntimeValues& values, Destination& destination);

  /// The journal has an entry for each Overwrite since it was cleared, whether its run finished or
  /// not. `undo_overwrites` puts the old rows back for all but the first `kept` entries.
  size_t journal_size() const { return journal_.size(); }
  void undo_overwrites(size_t kept);
  void clear_journal() { journal_.clear(); }

  /// Makes the region's first plan for these values, whose buffers aren't needed.
  SharedPlan plan(const Region& region, const RuntimeValues& values) {
    return first_plan(region, values, 0);
  }

  /// Between runs, frees the plans, their weights, the arena and the free buffers.
  void release_memory();

  /// The pool is declared first so that it is destroyed last, since the other members hold its
  /// buffers.
  BufferPool pool;
  Placement placement;
  DevicePool device_pool{placement};
  PlanCache plans;
  Workspace workspace;
  StagePlanner planner;
  MemoryTrimmer trimmer{workspace.arena, pool};
  /// The outputs of the model's main region that become states.
  std::vector<size_t> tied_outputs;
  /// The outputs for which the present run's destination has memory on the device.
  std::vector<size_t> registered_outputs;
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

  struct JournalEntry {
    /// Only its one buffer is set.
    RuntimeValue target;
    /// See ops::Overwrite.
    Buffer old_rows;
  };

  /// A region, and the operator at which a stage of it starts.
  using StageId = std::pair<const Region*, size_t>;

  void add_to_key(const RuntimeValues& values);
  void run_region(const Region& region, RuntimeValues& values, int depth, Destination* destination);
  SharedPlan first_plan(const Region& region, const RuntimeValues& values, int depth);
  SharedPlan plan_after_read(const Plan& before, RuntimeValues& values, int depth);
  SharedPlan plan_after_control(const Plan& before, RuntimeValues& values, int depth);
  /// Plans a stage, and adds the plan to the cache under `key_`.
  SharedPlan make_plan(const StageStart& start, const RuntimeValues& values, int depth);
  /// Adds `make()` to the cache. `start` identifies its stage, whatever the shapes.
  SharedPlan insert_plan(const PlanKey& key, StageId start,
                         const std::function<SharedPlan()>& make);
  /// `destination`, unless it is null, is offered the first `returned` results.
  void execute(Plan& plan, RuntimeValues& values, Destination* destination = nullptr,
               size_t returned = 0);
  /// Brings the plan's arguments to where it needs them, in the layouts that it needs, and fills
  /// `input_addresses_`.
  void bind_arguments(const Plan& plan, RuntimeValues& values);
  /// Makes an argument fit to be updated in place, and puts it into `outputs_`.
  void bind_update(const Plan& plan, const InPlaceUpdate& update, RuntimeValue& value,
                   bool on_device);
  /// Finds memory for the rest of `outputs_`, and fills `output_addresses_`.
  void bind_outputs(const Plan& plan, Destination* destination, size_t returned);
  /// Binds a result to the destination's memory on the device, if it can be computed there.
  bool bind_on_device(const Plan& plan, Destination& destination, size_t returned);
  /// Ends a run that has failed.
  void drop_scratch();
  /// Replaces the arguments with the plan's results.
  void collect_results(const Plan& plan, RuntimeValues& values);

  void run_loop(const Operator& op, ControlFlowScratch& scratch, int depth);
  void add_row(const Operator& op, StackedOutput& stack, const RuntimeValue& row,
               int64_t rows_before);

  Model::Impl& model_;
  /// The start of each stage that has been planned at least once, for any shapes.
  std::set<StageId> planned_starts_;
  int64_t iterations_ = 0;
  std::shared_ptr<const ValueType> counter_type_;
  RuntimeValue true_condition_;
  std::vector<JournalEntry> journal_;

  // Scratch storage that outlives the run, so that the next one allocates nothing.
  PlanKey key_;
  std::deque<ControlFlowScratch> control_scratch_;
  std::vector<std::byte*> input_addresses_;
  std::vector<std::byte*> output_addresses_;
  /// See Executable::run.
  std::vector<DeviceMemory*> residents_;
  /// Only their buffers and layouts are set.
  RuntimeValues outputs_;
  /// How many results share each argument, and then each output.
  std::vector<int> sharers_;
  RuntimeValues results_;
};

}  // namespace falconet
