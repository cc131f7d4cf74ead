// Lowers Rotate.

#include "ops/elementwise/rotate.hpp"

#include <algorithm>

#include "backends/cpu/attention/rotate_kernels.hpp"
#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/parallel_step.hpp"
#include "ops/elementwise/elementwise.hpp"

namespace falconet::cpu {
namespace {

/// The Map that only casts `value` to float16, as for a cache, if a step could absorb it.
const Node* float16_cast_of(Value value, const StepBuilder& builder) {
  const Node* reader = builder.absorbable_reader(value);
  const auto* map = reader != nullptr ? reader->as<ops::Map>() : nullptr;
  const bool only_casts =
      map != nullptr && map->shape == value.shape() && map->expression.size() == 2 &&
      map->expression[0].op == ops::Scalar::input && map->expression[1].op == ops::Scalar::cast &&
      map->expression[1].dtype == DType::float16;
  return only_casts ? reader : nullptr;
}

}  // namespace

Refusal refuse_rotate(const Node& node, Target /*target*/) {
  if (node.inputs[0].dtype() == DType::float32) return std::nullopt;
  return "its Rotate takes float32";
}

void lower_rotate(const Node& node, StepBuilder& builder) {
  const auto& functions = kernels<RotateKernels>(builder.target.isa);
  const Node* cast = functions.to_float16 ? float16_cast_of(node.outputs[0], builder) : nullptr;
  const Shape shape = node.outputs[0].shape();
  const Shape angles = node.inputs[1].shape();
  const Shape strides = broadcast_strides(angles, Shape{shape[0], shape[1], shape[2], angles[3]});
  const RotatedHeads heads{shape[2], shape[3] / 2, strides[2], angles[3] - shape[3] / 2};
  Step& step = add_parallel_step(
      builder, node, cast != nullptr ? "rotate to fp16" : "rotate",
      {shape[0] * shape[1], time_for(element_count(shape), tuning::rotate_element_ns)},
      [heads, rotate = cast != nullptr ? functions.to_float16 : functions.to_float32,
       first = node.as<ops::Rotate>()->heads_before * shape[3],
       row_size = int64_t{node.inputs[0].dim(2)} * shape[3],
       result_bytes = shape[2] * shape[3] * (cast != nullptr ? 2 : 4), tokens = shape[1],
       batch_stride = strides[0],
       token_stride = strides[1]](const Buffers& buffers, IndexRange rows) {
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          const int64_t at = row / tokens * batch_stride + row % tokens * token_stride;
          rotate(heads, buffers.input<float>(0) + row * row_size + first,
                 buffers.input<float>(1) + at, buffers.input<float>(2) + at,
                 buffers.outputs[0] + row * result_bytes);
        }
      });
  if (cast == nullptr) return;
  builder.absorb(*cast);
  step.outputs = cast->outputs;
  for (const std::string_view origin : cast->origins) {
    if (std::ranges::count(step.origins, origin) == 0) step.origins.push_back(origin);
  }
}

}  // namespace falconet::cpu
