#pragma once

// The usual way to make a step: a parallel loop over equal, independent units of work.

#include "backends/cpu/step_builder.hpp"

namespace falconet::cpu {

/// What a parallel step has to do, from which its number of tasks is chosen.
struct Workload {
  int64_t units = 1;
  /// The estimated time for all the units on one core.
  double nanoseconds = 0;
  /// The scratch memory that each thread needs.
  uint64_t scratch_size = 0;
  /// The heap memory of the tables that the loop body captures. See Step::table_bytes.
  size_t table_bytes = 0;
  /// The units between checks for cancellation. By default it follows from `nanoseconds`.
  std::optional<int64_t> piece_size;
};

/// Appends a step whose tasks call `work(buffers, range)` until the ranges have covered every unit.
/// It checks for cancellation between calls. `work` outlives the graph, so it must capture by
/// value, and capture no Node or Value.
template <class Work>
Step& add_parallel_step(StepBuilder& builder, const Node& node, std::string_view name,
                        const Workload& load, Work work) {
  class ParallelKernel final : public Kernel {
   public:
    ParallelKernel(Work work, int64_t units, int64_t tasks, int64_t piece_size)
        : work_(std::move(work)), units_(units), tasks_(tasks), piece_size_(piece_size) {}

    void run(const Buffers& buffers, int64_t task) const override {
      in_pieces(share_of(units_, task, tasks_), piece_size_,
                [&](IndexRange piece) { work_(buffers, piece); });
    }

   private:
    Work work_;
    int64_t units_;
    int64_t tasks_;
    int64_t piece_size_;
  };
  const int64_t tasks = builder.task_count(load.nanoseconds, load.units);
  const int64_t piece_size =
      load.piece_size.value_or(units_between_checks(load.units, load.nanoseconds));
  Step& step = builder.add_step(
      node, name, std::make_unique<ParallelKernel>(std::move(work), load.units, tasks, piece_size),
      tasks, load.scratch_size);
  step.table_bytes = sizeof(ParallelKernel) + load.table_bytes;
  return step;
}

/// Returns the time for `count` items that take `each` nanoseconds.
inline double time_for(int64_t count, double each) { return static_cast<double>(count) * each; }

}  // namespace falconet::cpu
