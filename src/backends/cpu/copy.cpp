#include "ops/movement/copy.hpp"

#include <algorithm>

#include "backends/cpu/copy_kernels.hpp"
#include "backends/cpu/secondary.hpp"
#include "backends/cpu/split.hpp"

namespace falconet::cpu {
namespace {

/// A region, or one task's part of it, as planes that a vector function moves.
struct Box {
  PlaneFunction move = nullptr;
  int input = 0;
  int64_t source_offset = 0;
  int64_t target_offset = 0;
  CopyPlane plane;
  /// The axes along which the planes lie, outermost first.
  std::vector<CopyAxis> outer;

  void run(size_t axis, const std::byte* source, std::byte* target) const {
    const CopyAxis& along = outer[axis];
    for (int64_t i = 0; i < along.extent; ++i) {
      if (axis + 1 == outer.size()) {
        move(plane, source + i * along.source_step, target + i * along.target_step);
      } else {
        run(axis + 1, source + i * along.source_step, target + i * along.target_step);
      }
    }
  }
};

CopyAxis take(std::vector<CopyAxis>& axes, std::vector<CopyAxis>::iterator which) {
  const CopyAxis axis = *which;
  axes.erase(which);
  return axis;
}

CopyAxis take_last(std::vector<CopyAxis>& axes) {
  return axes.empty() ? CopyAxis() : take(axes, axes.end() - 1);
}

Box box_of(const ops::CopyRegion& region, int64_t element_size, const CopyKernels& kernels) {
  Box box{nullptr, region.input, region.source_offset * element_size,
          region.target_offset * element_size};
  std::vector<CopyAxis>& axes = box.outer;
  for (size_t i = 0; i < region.extents.size(); ++i) {
    axes.push_back({region.extents[i], region.source_strides[i] * element_size,
                    region.target_strides[i] * element_size});
  }
  std::ranges::sort(axes, std::greater(), &CopyAxis::target_step);

  CopyPlane& plane = box.plane;
  const CopyAxis last = axes.back();
  const bool fills = last.target_step == element_size && last.source_step == 0;
  const bool is_run = last.target_step == element_size && last.source_step == element_size;
  plane.bytes = element_size * (fills || is_run ? take_last(axes).extent : 1);
  plane.columns = take_last(axes);

  const auto across = std::ranges::find(axes, plane.bytes, &CopyAxis::source_step);
  if (!fills && plane.columns.target_step == plane.bytes && across != axes.end()) {
    plane.rows = *across;
    // Items of several elements may lack the alignment that interleaving assumes.
    const bool is_aligned = plane.bytes == element_size || plane.bytes == 8;
    box.move = is_aligned ? kernels.transpose(plane) : nullptr;
    if (box.move != nullptr) {
      axes.erase(across);
      return box;
    }
  }
  plane.rows = take_last(axes);
  // A loop of two or three turns costs more than the items that it moves.
  if (plane.columns.extent < 8 && plane.rows.extent > plane.columns.extent && plane.bytes < 32) {
    std::swap(plane.rows, plane.columns);
  }
  box.move = fills ? kernels.fill(plane.bytes, element_size) : kernels.copy(plane.bytes);
  return box;
}

/// Cuts along the target's outermost long axis, so that threads keep the rows that they had in the
/// steps before.
ops::CopyRegion part_of(ops::CopyRegion region, int64_t task, int64_t tasks) {
  const Shape& extents = region.extents;
  auto cut = std::ranges::find_if(extents, [&](int64_t extent) { return extent >= 8 * tasks; });
  if (cut == extents.end()) cut = std::ranges::max_element(extents);
  const auto axis = cut - extents.begin();
  const Span share = share_of(*cut, task, tasks);
  region.extents[axis] = share.size();
  region.source_offset += share.begin * region.source_strides[axis];
  region.target_offset += share.begin * region.target_strides[axis];
  return region;
}

/// The most elements that are copied between checks for cancellation.
constexpr int64_t largest_box = 1 << 21;

/// Appends a region as boxes of at most that size, by halving its longest axis.
void add_boxes(ops::CopyRegion region, int64_t element_size, const CopyKernels& kernels,
               std::vector<Box>& boxes) {
  if (element_count(region.extents) <= largest_box) {
    return boxes.push_back(box_of(region.simplified(), element_size, kernels));
  }
  const auto axis = std::ranges::max_element(region.extents) - region.extents.begin();
  ops::CopyRegion rest = region;
  const int64_t half = region.extents[axis] /= 2;
  rest.extents[axis] -= half;
  rest.source_offset += half * rest.source_strides[axis];
  rest.target_offset += half * rest.target_strides[axis];
  add_boxes(std::move(region), element_size, kernels, boxes);
  add_boxes(std::move(rest), element_size, kernels, boxes);
}

class CopyKernel final : public Kernel {
 public:
  CopyKernel(std::vector<std::vector<Box>> tasks, bool is_long)
      : tasks_(std::move(tasks)), is_long_(is_long) {}

  void run(const Buffers& buffers, int64_t task) const override {
    for (const Box& box : tasks_[task]) {
      if (is_long_ && should_stop()) return;
      const std::byte* source = buffers.inputs[box.input] + box.source_offset;
      std::byte* target = buffers.outputs[0] + box.target_offset;
      if (box.outer.empty()) {
        box.move(box.plane, source, target);
      } else {
        box.run(0, source, target);
      }
    }
  }

 private:
  std::vector<std::vector<Box>> tasks_;
  bool is_long_;
};

}  // namespace

void lower_copy(const Node& node, Lowering& lowering) {
  const std::vector<ops::CopyRegion>& regions = node.as<ops::Copy>()->regions;
  const Type& result = node.outputs[0].type();
  const auto element_size = static_cast<int64_t>(size_of(result.dtype));
  double nanoseconds = time_for(result.size() * element_size, 0.04);
  for (const ops::CopyRegion& region : regions) {
    const bool is_run = !region.extents.empty() && region.source_strides.back() == 1;
    const int64_t count = element_count(region.extents);
    nanoseconds += is_run ? time_for(count / region.extents.back(), 0.7) : time_for(count, 0.15);
  }
  const int64_t tasks = lowering.task_count(nanoseconds, result.size());
  const CopyKernels& functions = kernels<CopyKernels>(lowering.target.isa);
  std::vector<std::vector<Box>> boxes(tasks);
  for (const ops::CopyRegion& region : regions) {
    for (int64_t task = 0; task < tasks; ++task) {
      const ops::CopyRegion part = tasks == 1 ? region : part_of(region.simplified(), task, tasks);
      if (element_count(part.extents) == 0) continue;
      add_boxes(part.simplified(), element_size, functions, boxes[task]);
    }
  }
  size_t table_bytes = heap_bytes(boxes);
  for (const std::vector<Box>& of_task : boxes) {
    table_bytes += heap_bytes(of_task);
    for (const Box& box : of_task) table_bytes += heap_bytes(box.outer);
  }
  auto kernel = std::make_unique<CopyKernel>(std::move(boxes), result.size() > largest_box);
  lowering.add_step(node, "copy", std::move(kernel), tasks).table_bytes = table_bytes;
}

}  // namespace falconet::cpu
