// Lowers GridSample.

#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/parallel_step.hpp"
#include "backends/cpu/sampling/sampling_kernels.hpp"

namespace falconet::cpu {

Refusal refuse_grid_sample(const Node& node, Target /*target*/) {
  const auto is_float32 = [](Value input) { return input.dtype() == DType::float32; };
  if (!std::ranges::all_of(node.inputs, is_float32)) return "it samples only in float32";
  const Shape& shape = node.inputs[0].shape();
  const int rank = node.inputs[0].rank();
  const int64_t image_size = element_count(shape, 1, rank);
  if (rank - 2 > max_sampled_axes || image_size == 0 || image_size > INT32_MAX ||
      *std::max_element(shape.begin() + 1, shape.end()) >= max_sampled_extent) {
    return text("it has no kernel that samples {}", node.inputs[0].type());
  }
  return std::nullopt;
}

void lower_grid_sample(const Node& node, StepBuilder& builder) {
  const auto& op = *node.as<ops::GridSample>();
  const Shape& shape = node.inputs[0].shape();
  SampledPoints all{.filter = op.filter,
                    .padding = op.padding,
                    .axes = node.inputs[0].rank() - 2,
                    .channels = static_cast<int32_t>(shape.back()),
                    .image_size = node.inputs[0].size() / shape[0],
                    .count = node.inputs[1].size() / shape[0]};
  double corners = 1;
  for (int axis = 0; axis < all.axes; ++axis) {
    all.extents[axis] = static_cast<int32_t>(shape[1 + axis]);
    corners *= static_cast<double>(op.filter);
  }
  const int64_t points = node.inputs[1].size();
  const double point_ns =
      corners * time_for(ceil_div(shape.back(), builder.target.lanes()), tuning::sampled_vector_ns);
  const auto sample_points = kernels<SamplingKernels>(builder.target.isa).sample_points;
  add_parallel_step(builder, node, "grid sample", {points, time_for(points, point_ns)},
                    [all, sample_points](const Buffers& buffers, IndexRange share) {
                      SampledPoints some = all;
                      for (int64_t at = share.begin; at < share.end; at += some.count) {
                        some.image = buffers.input<float>(0) + at / all.count * all.image_size;
                        for (int axis = 0; axis < all.axes; ++axis)
                          some.coordinates[axis] = buffers.input<float>(1 + axis) + at;
                        some.results = buffers.output<float>() + at * all.channels;
                        some.count = std::min(all.count - at % all.count, share.end - at);
                        sample_points(some);
                      }
                    });
}

}  // namespace falconet::cpu
