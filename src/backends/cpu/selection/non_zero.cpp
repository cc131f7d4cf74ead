// Lowers NonZero.

#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/parallel_step.hpp"
#include "backends/cpu/selection/selection_kernels.hpp"
#include "base/pacer.hpp"

namespace falconet::cpu {

void lower_non_zero(const Node& node, StepBuilder& builder) {
  const int64_t size = node.inputs[0].size();
  const auto find = kernels<SelectionKernels>(builder.target.isa).find_non_zero;
  // Where a position goes depends on all those before it, so there is one task.
  add_parallel_step(builder, node, "non-zero", {}, [=](const Buffers& buffers, IndexRange /*all*/) {
    auto* const positions = buffers.output<int64_t>(0);
    int64_t count = 0;
    Pacer pacer;
    pacer.for_each_range(size, [&](int64_t begin, int64_t end) {
      count += find(buffers.input<uint8_t>(0), begin, end, positions + count);
    });
    pacer.fill_n(positions + count, size - count, int64_t{0});
    *buffers.output<int64_t>(1) = count;
  });
}

}  // namespace falconet::cpu
