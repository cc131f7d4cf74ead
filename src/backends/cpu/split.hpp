#pragma once

// Steps whose work is a number of like units, shared evenly among tasks.

#include "backends/cpu/lowering.hpp"

namespace falconet::cpu {

struct Workload {
  int64_t units = 1;
  /// A rough time for all of them on one core.
  double nanoseconds = 0;
  size_t scratch_size = 0;
  /// The heap memory of what the work captures.
  size_t table_bytes = 0;
  /// The units between checks for cancellation, where `nanoseconds` is no guide to that.
  std::optional<int64_t> piece_size;
};

/// Appends a step that calls `work(buffers, units)` with Spans that make up each task's share. It
/// checks for cancellation between them.
template <class Work>
Step& add_split_step(Lowering& lowering, const Node& node, std::string_view name,
                     const Workload& load, Work work) {
  class SplitKernel final : public Kernel {
   public:
    SplitKernel(Work work, int64_t units, int64_t tasks, int64_t piece_size)
        : work_(std::move(work)), units_(units), tasks_(tasks), piece_size_(piece_size) {}

    void run(const Buffers& buffers, int64_t task) const override {
      in_pieces(share_of(units_, task, tasks_), piece_size_,
                [&](Span piece) { work_(buffers, piece); });
    }

   private:
    Work work_;
    int64_t units_;
    int64_t tasks_;
    int64_t piece_size_;
  };
  const int64_t tasks = lowering.task_count(load.nanoseconds, load.units);
  const int64_t piece_size =
      load.piece_size.value_or(units_between_checks(load.units, load.nanoseconds));
  Step& step = lowering.add_step(
      node, name, std::make_unique<SplitKernel>(std::move(work), load.units, tasks, piece_size),
      tasks, load.scratch_size);
  step.table_bytes = sizeof(SplitKernel) + load.table_bytes;
  return step;
}

/// The time for `count` elements at so many nanoseconds each.
inline double time_for(int64_t count, double each) { return static_cast<double>(count) * each; }

}  // namespace falconet::cpu
