// Lowers Copy and Resize.

#include <algorithm>
#include <bit>

#include "backends/gpu/lowering/copy_units.hpp"
#include "backends/gpu/lowering/supported_ops.hpp"
#include "ops/linear/resize.hpp"
#include "ops/movement/copy.hpp"

namespace falconet::gpu {
namespace {

/// Rewrites a region to count in CopyUnits, of which each element has `units`.
ops::CopyRegion in_units(ops::CopyRegion region, int64_t units) {
  region.source_offset *= units;
  region.target_offset *= units;
  for (SymShape* strides : {&region.source_strides, &region.target_strides}) {
    for (SymInt& stride : *strides) stride *= units;
    strides->push_back(1);
  }
  region.extents.push_back(units);
  return region.simplified();
}

/// Whether the region can be copied four elements at a time, with aligned loads and stores.
bool is_vectorisable(const ops::CopyRegion& region) {
  int64_t all = region.source_offset | region.target_offset | region.extents.back();
  for (size_t axis = 0; axis + 1 < region.extents.size(); ++axis) {
    all |= region.source_strides[axis] | region.target_strides[axis];
  }
  return all % 4 == 0 && region.source_strides.back() == 1 && region.target_strides.back() == 1;
}

/// Adds the dispatch for the regions that read `input`. copy.cl describes the table.
void copy_from(Value input, const std::vector<ops::CopyRegion>& regions, const Node& node,
               DispatchBuilder& builder) {
  const bool is_vectorised = std::ranges::all_of(regions, is_vectorisable);
  size_t rank = 0;
  for (const ops::CopyRegion& region : regions) rank = std::max(rank, region.extents.size());
  std::vector<int32_t> table;
  const auto append = [&](int64_t first, int64_t source, int64_t target, int64_t last) {
    for (const int64_t number : {first, source, target, last})
      table.push_back(static_cast<int32_t>(number));
  };
  int64_t count = 0;
  for (const ops::CopyRegion& region : regions) {
    append(count, region.source_offset, region.target_offset, 0);
    count += element_count(region.extents) / (is_vectorised ? 4 : 1);
    for (size_t axis = region.extents.size(); axis-- > 0;) {
      const int64_t width = is_vectorised && axis + 1 == region.extents.size() ? 4 : 1;
      const int64_t extent = region.extents[axis] / width;
      append(extent, region.source_strides[axis] * width, region.target_strides[axis] * width,
             reciprocal_of(extent));
    }
    for (size_t axis = region.extents.size(); axis < rank; ++axis)
      append(1, 0, 0, reciprocal_of(1));
  }

  const CopyUnits units(node.outputs[0].dtype());
  Dispatch dispatch("copy", {"copy"}, node.origins);
  dispatch.add({"x", units.dtype, input});
  builder.add_table(dispatch, std::move(table));
  dispatch.define("VECTORISED", is_vectorised);
  dispatch.set("count", count);
  dispatch.set("rank", static_cast<int64_t>(rank));
  dispatch.set("regions", std::ssize(regions));
  builder.add_raw(std::move(dispatch), node.outputs[0], units.dtype,
                  builder.one_thread_per_item(count));
}

bool has_weights(const ops::Resize& op) {
  return std::ranges::any_of(op.axes, [](const auto& axis) { return !axis.weights.empty(); });
}

}  // namespace

Refusal refuse_copy(const Node& node, const driver::Limits& limits) {
  size_t table_size = 0;
  for (const ops::CopyRegion& region : node.as<ops::Copy>()->regions) {
    table_size += 16 * (std::max<size_t>(region.extents.size(), 16) + 2);
  }
  if (table_size > limits.buffer_size) return "it has too many regions";
  return std::nullopt;
}

void lower_copy(const Node& node, DispatchBuilder& builder) {
  if (leave_in_cache(node, builder)) return;
  std::vector<std::vector<ops::CopyRegion>> by_input(node.inputs.size());
  for (const ops::CopyRegion& region : node.as<ops::Copy>()->regions) {
    if (element_count(region.extents) == 0) continue;
    by_input[region.input].push_back(in_units(region, CopyUnits(node.outputs[0].dtype()).count));
  }
  for (size_t i = 0; i < by_input.size(); ++i) {
    if (!by_input[i].empty()) copy_from(node.inputs[i], by_input[i], node, builder);
  }
}

Refusal refuse_resize(const Node& node, const driver::Limits& limits) {
  const auto& op = *node.as<ops::Resize>();
  const DType dtype = node.inputs[0].dtype();
  if (!is_fp32_or_fp16(dtype) && !is_small_integer(dtype) &&
      (dtype != DType::int32 || has_weights(op))) {
    return text("it can't resize {}", dtype);
  }
  if (op.axes.empty()) return "it changes no axis";
  Shape shape = node.inputs[0].shape();
  for (const ops::ResizeAxis& axis : op.axes) {
    shape[axis.axis] = axis.extent();
    if (axis.taps > max_loop_iterations / 4) return "its filter is too long";
    if (std::max<uint64_t>(element_count(shape), 2 * axis.sources.size()) * 4 >
        limits.buffer_size) {
      return "its steps are beyond the buffer limit";
    }
  }
  return std::nullopt;
}

void lower_resize(const Node& node, DispatchBuilder& builder) {
  const auto& op = *node.as<ops::Resize>();
  const Type& result = node.outputs[0].type();
  Value from = node.inputs[0];
  for (const ops::ResizeAxis& axis : op.axes) {
    const bool is_last = &axis == &op.axes.back();
    Shape shape = from.shape();
    shape[axis.axis] = axis.extent();
    std::vector<int32_t> table = axis.sources;
    for (const float weight : axis.weights) table.push_back(std::bit_cast<int32_t>(weight));
    // Once an axis has been interpolated, the values stay float32 until after the last axis.
    const DType dtype = axis.weights.empty() ? from.dtype() : DType::float32;

    Dispatch dispatch(text("resize {}", result.dtype), {"resize"}, node.origins);
    dispatch.read("x", from);
    builder.add_table(dispatch, std::move(table));
    dispatch.define("WEIGHTED", !axis.weights.empty());
    if (is_last && is_float(dtype) && !is_float(result.dtype)) {
      dispatch.define("ROUNDS", 1);
      set_result_range(dispatch, result);
    }
    dispatch.set("count", element_count(shape));
    dispatch.set("extent", from.dim(axis.axis));
    dispatch.set_divisor("positions", axis.extent());
    dispatch.set_divisor("inner", element_count(shape, axis.axis + 1, from.rank()));
    dispatch.set("taps", axis.taps);
    dispatch.set("weights_at", std::ssize(axis.sources));
    const auto variants = builder.one_thread_per_item(ceil_div(element_count(shape), 4));
    if (is_last) return builder.add_with_maps(std::move(dispatch), node, variants);
    from = builder.context.graph.temporary({dtype, shape});
    builder.add(std::move(dispatch), from, variants);
  }
}

}  // namespace falconet::gpu
