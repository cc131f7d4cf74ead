// Lowers Append, which writes only the new rows of a state that is on the device.

#include "backends/gpu/lowering/in_place.hpp"

#include <algorithm>

#include "backends/gpu/lowering/copy_units.hpp"
#include "backends/gpu/lowering/supported_ops.hpp"
#include "ops/linear/contraction.hpp"
#include "ops/movement/copy.hpp"
#include "ops/movement/in_place.hpp"

namespace falconet::gpu {
namespace {

/// The source stride for each axis of `shape`, if the region fills a dense tensor of that shape in
/// order, and each axis has a single stride.
std::optional<Shape> source_strides_for(const Shape& shape, const ops::CopyRegion& region) {
  Shape strides(shape.size());
  size_t next = region.extents.size();
  // What is left of the region's present axis, and the strides of that remainder.
  int64_t left = 1;
  int64_t stride = 1;
  int64_t target_stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (left == 1 && shape[axis] > 1) {
      if (next-- == 0 || region.target_strides[next] != target_stride) return std::nullopt;
      left = region.extents[next];
      stride = region.source_strides[next];
    }
    if (left % shape[axis] != 0) return std::nullopt;
    strides[axis] = stride;
    left /= shape[axis];
    stride *= shape[axis];
    target_stride *= shape[axis];
  }
  return strides;
}

}  // namespace

Dispatch lane_copy(const LaneCopy& copy, DType unit, Value source, Origins origins) {
  Dispatch dispatch("copy lanes", {"lanes"}, std::move(origins));
  dispatch.add({"x", unit, source});
  const auto units = [&](size_t bytes) { return static_cast<int64_t>(bytes / size_of(unit)); };
  dispatch.set("count", units(copy.size));
  // A lane is empty only if nothing is copied.
  dispatch.set_divisor("from_length", std::max<int64_t>(units(copy.from.length), 1));
  dispatch.set("from_pitch", units(copy.from.pitch));
  dispatch.set_divisor("to_length", std::max<int64_t>(units(copy.to.length), 1));
  dispatch.set("to_pitch", units(copy.to.pitch));
  dispatch.set("offset", units(copy.offset));
  return dispatch;
}

void lower_append(const Node& node, DispatchBuilder& builder) {
  const auto& op = *node.as<ops::Append>();
  const Type& cache = node.inputs[0].type();
  const Value rows = node.inputs[1];
  const size_t row = element_count(cache.shape, op.axis + 1, cache.rank()) * size_of(cache.dtype);
  const auto bytes_in = [&](int64_t count) { return static_cast<size_t>(count) * row; };
  const size_t size = rows.type().byte_size();
  const LaneCopy copy{.size = size,
                      .from = {size, size},
                      .to = {bytes_in(rows.dim(op.axis)), bytes_in(cache.shape[op.axis])},
                      .offset = bytes_in(op.length)};

  const CopyUnits units(cache.dtype);
  Dispatch dispatch = lane_copy(copy, units.dtype, rows, node.origins);
  dispatch.name = "Append";
  if (node.inputs.size() > 2) {
    dispatch.define("CHECKS_STARTS", 1);
    dispatch.read("starts", node.inputs[2]);
    dispatch.add({"status", DType::int32, builder.status(), nullptr, true});
    dispatch.set("sequences", node.inputs[2].size());
    dispatch.set("length", op.length);
  }
  builder.add_raw(std::move(dispatch), node.outputs[0], units.dtype,
                  builder.one_thread_per_item(rows.size() * units.count));

  if (!builder.context.uses.is_used(node.outputs[1])) return;
  Dispatch length("cache length", {"number"}, node.origins);
  length.set("number", op.length + rows.dim(op.axis));
  builder.add_raw(std::move(length), node.outputs[1], DType::int64, builder.one_thread_per_item(1));
}

bool leave_in_cache(const Node& copy, DispatchBuilder& builder) {
  const std::vector<ops::CopyRegion>& regions = copy.as<ops::Copy>()->regions;
  if (regions.size() != 1 || regions[0].source_offset != 0) return false;
  const Value cache = copy.inputs[regions[0].input];
  const Value rows = copy.outputs[0];
  const Node* reader = builder.context.uses.sole_reader(rows);
  if (cache.producer() == nullptr || !cache.producer()->as<ops::Append>() ||
      cache.dtype() != rows.dtype() || !builder.is_pending(reader) || !reader->as<ops::MatMul>() ||
      reader->inputs[1] != rows || std::ranges::count(reader->inputs, rows) != 1) {
    return false;
  }
  const Shape shape = rows.shape();
  const std::optional<Shape> strides = source_strides_for(shape, regions[0]);
  // The GEMM's vector loads need each row to be contiguous, and as aligned as a dense one.
  const auto is_whole_rows = [&](int64_t stride) { return stride % shape.back() == 0; };
  if (!strides || strides->back() != 1 ||
      !std::all_of(strides->begin(), strides->end() - 1, is_whole_rows)) {
    return false;
  }
  builder.uncopied[rows.id()] = {cache, *strides};
  return true;
}

}  // namespace falconet::gpu
