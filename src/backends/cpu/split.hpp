#pragma once

// Steps whose work is a number of like units, shared evenly among tasks.

#include "backends/cpu/lowering.hpp"

namespace falconet::cpu {

struct Workload {
  int64_t units = 1;
  /// A rough time for all of them on one core.
  double nanoseconds = 0;
  size_t scratch_size = 0;
};

/// Appends a step that calls `work(buffers, units)` with a Span for each task.
template <class Work>
Step& add_split_step(Lowering& lowering, const Node& node, std::string_view name,
                     const Workload& load, Work work) {
  class SplitKernel final : public Kernel {
   public:
    SplitKernel(Work work, int64_t units, int64_t tasks)
        : work_(std::move(work)), units_(units), tasks_(tasks) {}

    void run(const Buffers& buffers, int64_t task) const override {
      work_(buffers, share_of(units_, task, tasks_));
    }

   private:
    Work work_;
    int64_t units_;
    int64_t tasks_;
  };
  const int64_t tasks = lowering.task_count(load.nanoseconds, load.units);
  return lowering.add_step(node, name,
                           std::make_unique<SplitKernel>(std::move(work), load.units, tasks), tasks,
                           load.scratch_size);
}

/// The time for `count` elements at so many nanoseconds each.
inline double time_for(int64_t count, double each) { return static_cast<double>(count) * each; }

}  // namespace falconet::cpu
