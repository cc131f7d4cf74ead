// Lowers Copy, which is what transposes, slices, concatenations, pads and broadcasts all become.

#include "ops/movement/copy.hpp"

#include <algorithm>

#include "backends/cpu/lowerings.hpp"
#include "backends/cpu/movement/copy_kernels.hpp"
#include "backends/cpu/parallel_step.hpp"

namespace falconet::cpu {
namespace {

/// A region of a Copy, or one task's part of a region, as a stack of planes that one SIMD kernel
/// moves.
struct CopyBlock {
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
        move(plane, source + i * along.source_stride, target + i * along.target_stride);
      } else {
        run(axis + 1, source + i * along.source_stride, target + i * along.target_stride);
      }
    }
  }
};

CopyAxis take_axis(std::vector<CopyAxis>& axes, std::vector<CopyAxis>::iterator which) {
  const CopyAxis axis = *which;
  axes.erase(which);
  return axis;
}

CopyAxis take_last_axis(std::vector<CopyAxis>& axes) {
  return axes.empty() ? CopyAxis() : take_axis(axes, axes.end() - 1);
}

/// Chooses the region's innermost axes as the plane, and the kernel that moves it.
CopyBlock make_copy_block(const ops::CopyRegion& region, int64_t element_size,
                          const CopyKernels& kernels) {
  CopyBlock block{nullptr, region.input, region.source_offset * element_size,
                  region.target_offset * element_size};
  std::vector<CopyAxis>& axes = block.outer;
  for (size_t i = 0; i < region.extents.size(); ++i) {
    axes.push_back({region.extents[i], region.source_strides[i] * element_size,
                    region.target_strides[i] * element_size});
  }
  std::ranges::sort(axes, std::greater(), &CopyAxis::target_stride);

  CopyPlane& plane = block.plane;
  const CopyAxis last = axes.back();
  const bool fills = last.target_stride == element_size && last.source_stride == 0;
  const bool is_contiguous =
      last.target_stride == element_size && last.source_stride == element_size;
  plane.bytes = element_size * (fills || is_contiguous ? take_last_axis(axes).extent : 1);
  plane.columns = take_last_axis(axes);

  const auto across = std::ranges::find(axes, plane.bytes, &CopyAxis::source_stride);
  if (!fills && plane.columns.target_stride == plane.bytes && across != axes.end()) {
    plane.rows = *across;
    // Items of several elements may lack the alignment that interleaving assumes.
    const bool is_aligned = plane.bytes == element_size || plane.bytes == 8;
    block.move = is_aligned ? kernels.transpose(plane) : nullptr;
    if (block.move != nullptr) {
      axes.erase(across);
      return block;
    }
  }
  plane.rows = take_last_axis(axes);
  if (plane.columns.extent < tuning::copy_min_inner_items &&
      plane.rows.extent > plane.columns.extent && plane.bytes < tuning::copy_min_inner_item_bytes) {
    std::swap(plane.rows, plane.columns);
  }
  block.move = fills ? kernels.fill(plane.bytes, element_size) : kernels.copy(plane.bytes);
  return block;
}

/// Returns one task's part of a region. The cut is along the target's outermost long axis, so that
/// each thread keeps the rows that it had in the steps before.
ops::CopyRegion region_for_task(ops::CopyRegion region, int64_t task, int64_t tasks) {
  const Shape& extents = region.extents;
  auto cut = std::ranges::find_if(extents, [&](int64_t extent) {
    return extent >= tuning::copy_min_positions_per_task * tasks;
  });
  if (cut == extents.end()) cut = std::ranges::max_element(extents);
  const auto axis = cut - extents.begin();
  const IndexRange share = share_of(*cut, task, tasks);
  region.extents[axis] = share.size();
  region.source_offset += share.begin * region.source_strides[axis];
  region.target_offset += share.begin * region.target_strides[axis];
  return region;
}

/// Appends a region as blocks that are small enough to copy between checks for cancellation. It
/// halves the longest axis until they are.
void add_copy_blocks(ops::CopyRegion region, int64_t element_size, const CopyKernels& kernels,
                     std::vector<CopyBlock>& blocks) {
  if (element_count(region.extents) <= tuning::copy_max_unchecked_elements) {
    return blocks.push_back(make_copy_block(region.simplified(), element_size, kernels));
  }
  const auto axis = std::ranges::max_element(region.extents) - region.extents.begin();
  ops::CopyRegion rest = region;
  const int64_t half = region.extents[axis] /= 2;
  rest.extents[axis] -= half;
  rest.source_offset += half * rest.source_strides[axis];
  rest.target_offset += half * rest.target_strides[axis];
  add_copy_blocks(std::move(region), element_size, kernels, blocks);
  add_copy_blocks(std::move(rest), element_size, kernels, blocks);
}

class CopyKernel final : public Kernel {
 public:
  CopyKernel(std::vector<std::vector<CopyBlock>> tasks, bool is_long)
      : tasks_(std::move(tasks)), is_long_(is_long) {}

  void run(const Buffers& buffers, int64_t task) const override {
    for (const CopyBlock& block : tasks_[task]) {
      if (is_long_ && should_stop()) return;
      const std::byte* source = buffers.inputs[block.input] + block.source_offset;
      std::byte* target = buffers.outputs[0] + block.target_offset;
      if (block.outer.empty()) {
        block.move(block.plane, source, target);
      } else {
        block.run(0, source, target);
      }
    }
  }

 private:
  std::vector<std::vector<CopyBlock>> tasks_;
  bool is_long_;
};

}  // namespace

void lower_copy(const Node& node, StepBuilder& builder) {
  const std::vector<ops::CopyRegion>& regions = node.as<ops::Copy>()->regions;
  const Type& result = node.outputs[0].type();
  const auto element_size = static_cast<int64_t>(size_of(result.dtype));
  double nanoseconds = time_for(result.size() * element_size, tuning::copy_byte_ns);
  for (const ops::CopyRegion& region : regions) {
    const bool is_contiguous = !region.extents.empty() && region.source_strides.back() == 1;
    const int64_t count = element_count(region.extents);
    nanoseconds += is_contiguous
                       ? time_for(count / region.extents.back(), tuning::copy_contiguous_row_ns)
                       : time_for(count, tuning::copy_strided_element_ns);
  }
  const int64_t tasks = builder.task_count(nanoseconds, result.size());
  const CopyKernels& functions = kernels<CopyKernels>(builder.target.isa);
  std::vector<std::vector<CopyBlock>> blocks(tasks);
  for (const ops::CopyRegion& region : regions) {
    for (int64_t task = 0; task < tasks; ++task) {
      const ops::CopyRegion part =
          tasks == 1 ? region : region_for_task(region.simplified(), task, tasks);
      if (element_count(part.extents) == 0) continue;
      add_copy_blocks(part.simplified(), element_size, functions, blocks[task]);
    }
  }
  size_t table_bytes = heap_bytes(blocks);
  for (const std::vector<CopyBlock>& of_task : blocks) {
    table_bytes += heap_bytes(of_task);
    for (const CopyBlock& block : of_task) table_bytes += heap_bytes(block.outer);
  }
  auto kernel = std::make_unique<CopyKernel>(std::move(blocks),
                                             result.size() > tuning::copy_max_unchecked_elements);
  builder.add_step(node, "copy", std::move(kernel), tasks).table_bytes = table_bytes;
}

}  // namespace falconet::cpu
