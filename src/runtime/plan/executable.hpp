#pragma once

#include <chrono>

#include "base/cores.hpp"
#include "base/thread_pool.hpp"
#include "runtime/plan/lanes.hpp"
#include "runtime/plan/memory_plan.hpp"
#include "runtime/plan/residents.hpp"
#include "runtime/plan/step_info.hpp"
#include "runtime/plan/threading_trial.hpp"

namespace falconet {

/// A step that has just run.
struct StepRun {
  const StepInfo& step;
  /// The addresses of `step.outputs`.
  const std::byte* const* outputs;
  std::chrono::steady_clock::time_point start;
  std::chrono::nanoseconds duration;
  /// One for each of `step.parts`, if Workspace::times_parts.
  std::span<const PartTime> part_times;
};

/// The threads and memory that a session's executables share. Only one of them runs at a time.
struct Workspace {
  /// 0 threads means the default for this process's cores.
  explicit Workspace(int thread_count, const Cores& cores = Cores::of_this_process())
      : threads(thread_count == 0 ? cores.default_threads() : thread_count),
        shares(cores.shares_for(threads)),
        team(threads) {
    if (team.size() == threads) return;
    notice = text(
        "the system refused to start a thread, so {} of {} will run; raise its limit on "
        "processes or memory",
        team.size(), threads);
    threads = team.size();
    shares = cores.shares_for(threads);
  }

  int threads;
  /// Into how many tasks a large step is split. With little cores it exceeds `threads`, so that
  /// fast cores can take more of them.
  int shares;
  ThreadTeam team;
  /// For the log, if there are fewer threads than were asked for.
  std::string notice;
  /// Holds intermediate tensors and scratch memory. Each executable enlarges it as needed, and
  /// nothing in it lasts from one executable to the next.
  Bytes arena;
  /// How the present run treats denormals. Once one stage has kept them, the later stages do too.
  Denormals denormals = Denormals::flush;
  /// If set, it is called after each step.
  std::function<void(const StepRun&)> observer;
  /// Whether the observer also gets the time of each GPU dispatch. Measuring those may change how
  /// the device runs them.
  bool times_parts = false;
};

/// An output that should be given an input's memory, because an Append or an Overwrite computes it.
struct InPlaceUpdate {
  size_t output = 0;
  /// The layout that both have.
  Lanes lanes;
  /// The output that is an Overwrite's journal, or -1.
  int journal = -1;
};

/// What a graph does with one of its inputs.
struct InputUse {
  bool is_read = false;
  std::optional<InPlaceUpdate> update;
};

/// In which memory a graph's steps use one of its inputs or outputs. A resident is on the device,
/// and also on the host if other steps need it there.
struct Whereabouts {
  bool on_device = false;
  bool on_host = true;
};

/// Kernels build tables whose size follows their operands' extents. So call this before making any,
/// with the size of the largest result: it throws if that exceeds the memory limit.
void refuse_oversized_tensor(size_t size);

/// A compiled graph: a flat list of kernels, and a table of the addresses that they work on.
class Executable {
 public:
  /// Takes an optimised graph, which isn't needed afterwards.
  Executable(Graph& graph, Placement& placement, WeightCache& weights, const Workspace& workspace,
             const Residency& residency = {})
      : Executable(compile(graph, placement, weights, workspace, residency)) {}

  /// Takes steps that are compiled and have their memory. Unless `describes_steps`, `steps()` gives
  /// only each step's origins.
  Executable(MemoryPlan plan, Denormals denormals, const CompileContext& context,
             bool describes_steps, int threads);

  /// A copy that shares this one's tables, for the same graph bound to other extents. The caller
  /// must replace each kernel that depends on those.
  Executable copy_for(const Graph& graph, const Uses& uses) const;
  /// `step` must have the operands of the step at that position. The steps at `twins` get the same
  /// kernel, and keep their own operands.
  void replace_kernel(size_t position, std::span<const size_t> twins, Step&& step, int threads);

  /// Makes it keep denormal numbers, because one of its inputs is computed from such a constant.
  void keep_denormals() { denormals_ = Denormals::keep; }

  /// Takes an address for each of the graph's inputs and outputs. They must be aligned to their
  /// elements, and no output may overlap another tensor unless it is an InPlaceUpdate. Allocates
  /// only to enlarge the arena.
  ///
  /// `residents` has memory for each slot that is on the device. One that isn't on the host too may
  /// have a null address. A resident output that does have an address is copied there.
  void run(std::span<std::byte* const> inputs, std::span<std::byte* const> outputs,
           Workspace& workspace, std::span<DeviceMemory* const> residents = {});

  /// The bytes that its kernels' tables and device tensors take. Weights and constants are counted
  /// elsewhere.
  size_t footprint() const { return footprint_; }

  /// One for each of the graph's inputs.
  const std::vector<InputUse>& input_uses() const { return input_uses_; }

  /// See Resident::slot.
  Whereabouts whereabouts(size_t slot) const {
    return tables_->whereabouts.empty() ? Whereabouts() : tables_->whereabouts[slot];
  }

  const std::vector<StepInfo>& steps() const { return tables_->steps; }

  /// The bytes of the arena that tensors take, and those that it needs with the threads' scratch.
  size_t tensors_size() const { return tensors_size_; }
  size_t arena_size() const { return arena_size_; }

 private:
  struct KernelCall {
    const Kernel* kernel = nullptr;
    int64_t tasks = 1;
    /// Positions in `addresses_`.
    std::uint32_t inputs = 0;
    std::uint32_t outputs = 0;
    /// The Step::streamed_weights of the next call that has any.
    std::span<const std::byte> upcoming = {};
  };

  /// An entry of `addresses_` that depends on where the arena or a caller's buffer is.
  struct Relocation {
    size_t entry = 0;
    Location location;
  };

  /// What copies share.
  struct Tables {
    std::vector<StepInfo> steps;
    /// Empty if there are no residents.
    std::vector<Whereabouts> whereabouts;
    std::vector<Relocation> in_arena;
    std::vector<Relocation> in_buffers;
    std::vector<std::shared_ptr<const Kernel>> kernels;
    std::vector<std::shared_ptr<const Bytes>> constants;
  };

  static Executable compile(Graph& graph, Placement& placement, WeightCache& weights,
                            const Workspace& workspace, const Residency& residency);
  void add_operand(Value value, const MemoryPlan& plan, WeightCache& weights, Tables& tables);
  /// Counts the scratch memory and the footprint of a step's kernel.
  void account_for(const Step& step, int threads);
  void bind(std::span<std::byte* const> inputs, std::span<std::byte* const> outputs, Bytes& arena);

  std::shared_ptr<const Tables> tables_;
  std::vector<std::shared_ptr<const Kernel>> replaced_kernels_;
  std::vector<KernelCall> calls_;
  std::vector<InputUse> input_uses_;
  std::vector<std::byte*> addresses_;
  /// The arena holds the tensors, and after them each thread's scratch.
  size_t tensors_size_ = 0;
  size_t scratch_size_ = 0;
  size_t arena_size_ = 0;
  const std::byte* bound_arena_ = nullptr;
  size_t footprint_ = 0;
  Denormals denormals_ = Denormals::flush;
  bool has_parallel_steps_ = false;
  ThreadingTrial threading_;
};

}  // namespace falconet
