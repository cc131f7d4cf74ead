// Lowers a Pool that is a step of its own. A small max pool after a convolution may instead join
// its chain: see max_pool_rows.hpp.

#include <algorithm>

#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/parallel_step.hpp"
#include "backends/cpu/pool/pool_kernels.hpp"
#include "base/sizes.hpp"

namespace falconet::cpu {

void lower_pool(const Node& node, StepBuilder& builder) {
  const auto& op = *node.as<ops::Pool>();
  const Type& x = node.inputs[0].type();
  const Type& result = node.outputs[0].type();
  int64_t taps = 1;
  for (size_t axis = 0; axis < op.window.size(); ++axis)
    taps *= std::min<int64_t>(op.window[axis].size, x.shape[axis + 1]);
  const bool averages = op.kind == ops::Pooling::average;
  if (!fits_lanes(x.dtype) || op.kind == ops::Pooling::arg_max ||
      (averages && !sums_in_lanes(x, taps, result))) {
    return lower_to_reference(node, builder);
  }
  const int64_t channels = x.shape.back();
  PoolJob job{window_taps(op.window, x.shape, result.shape),
              counted_taps(op, x.shape, result.shape),
              channels,
              x.size(),
              x,
              result.scale(),
              ResultFormat(result)};
  const int64_t pixels = result.size() / channels;
  const int64_t vectors = pixels * ceil_div(channels, builder.target.lanes());
  const Workload load{
      pixels,
      time_for(vectors, tuning::pool_vector_ns + time_for(taps, tuning::pool_vector_tap_ns)),
      bytes_for<int64_t>(taps), table_bytes_of(job.taps, job.counted)};
  add_parallel_step(builder, node, averages ? "average pool" : "max pool", load,
                    [pool = kernels<PoolKernels>(builder.target.isa).choose(op.kind, x.dtype),
                     job = std::move(job)](const Buffers& buffers, IndexRange share) {
                      pool(job, buffers.inputs[0], buffers.outputs[0], share.begin, share.end,
                           reinterpret_cast<int64_t*>(buffers.scratch));
                    });
}

}  // namespace falconet::cpu
