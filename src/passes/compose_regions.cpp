// The tensor between two Copies is given a shape, the grid, in which each region that writes it is
// a box. A region that reads it is cut at the sides of those boxes.

#include "passes/compose_regions.hpp"

#include <algorithm>

namespace falconet::passes {
namespace {

using ops::CopyRegion;

/// An axis of a region that moves along just one axis of the grid.
struct Run {
  int64_t extent = 1;
  size_t grid_axis = 0;
  int64_t step = 0;
  /// The stride on the region's other side.
  int64_t stride = 0;

  int64_t lowest() const { return std::min<int64_t>(0, step * (extent - 1)); }
  int64_t highest() const { return std::max<int64_t>(0, step * (extent - 1)); }
};

/// One side of a region in the grid's coordinates, with its other side still in elements.
struct Walk {
  Shape start;
  int64_t offset = 0;
  std::vector<Run> runs;

  /// The first and last coordinate that it reaches along an axis.
  std::pair<int64_t, int64_t> reach(size_t axis) const {
    std::pair result{start[axis], start[axis]};
    for (const Run& run : runs) {
      if (run.grid_axis != axis) continue;
      result.first += run.lowest();
      result.second += run.highest();
    }
    return result;
  }
};

class Grid {
 public:
  /// The coarsest one that has an axis for each of the regions' target strides.
  static std::optional<Grid> of(const std::vector<CopyRegion>& regions, int64_t size) {
    Grid grid;
    grid.strides_ = {1};
    for (const CopyRegion& region : regions) {
      for (size_t axis = 0; axis < region.extents.size(); ++axis) {
        if (region.extents[axis] > 1) grid.strides_.push_back(region.target_strides[axis]);
      }
    }
    std::ranges::sort(grid.strides_, std::greater());
    grid.strides_.erase(std::ranges::unique(grid.strides_).begin(), grid.strides_.end());
    for (const int64_t stride : grid.strides_) {
      if (stride <= 0 || size % stride != 0) return {};
      grid.extents_.push_back(size / stride);
      size = stride;
    }
    return grid;
  }

  std::optional<Walk> walk(const Shape& extents, int64_t offset, const Shape& strides,
                           int64_t other_offset, const Shape& other_strides) const {
    Walk walk{{}, other_offset, {}};
    for (size_t axis = 0; axis < strides_.size(); ++axis) {
      walk.start.push_back(offset / strides_[axis] % extents_[axis]);
    }
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      if (!add_runs(walk.runs, extents[axis], strides[axis], other_strides[axis])) return {};
    }
    for (size_t axis = 0; axis < strides_.size(); ++axis) {
      const auto [first, last] = walk.reach(axis);
      if (first < 0 || last >= extents_[axis]) return {};
    }
    return walk;
  }

 private:
  /// Splits a region's axis where it wraps around one of the grid's.
  bool add_runs(std::vector<Run>& runs, int64_t extent, int64_t stride, int64_t other) const {
    if (extent == 1) return true;
    size_t axis = 0;
    while (stride != 0 && strides_[axis] > std::abs(stride)) ++axis;
    if (stride % strides_[axis] != 0) return false;
    const int64_t step = stride / strides_[axis];
    if (std::abs(step) * (extent - 1) >= extents_[axis]) {
      const int64_t lap = extents_[axis] / std::abs(step);
      if (lap < 2 || lap * std::abs(step) != extents_[axis] || extent % lap != 0) return false;
      if (!add_runs(runs, extent / lap, stride * lap, other * lap)) return false;
      extent = lap;
    }
    runs.push_back({extent, axis, step, other});
    return true;
  }

  Shape strides_;
  Shape extents_;
};

/// Shortens the walk's longest-stepping run along an axis so that it stays in [first, last]. False
/// if none of it does.
bool clip(Walk& walk, size_t axis, int64_t first, int64_t last) {
  const auto [low, high] = walk.reach(axis);
  if (low >= first && high <= last) return true;
  if (high < first || low > last) return false;
  Run& run = *std::ranges::max_element(walk.runs, {}, [&](const Run& candidate) {
    return candidate.grid_axis == axis ? std::abs(candidate.step) : 0;
  });
  int64_t from_front = ceil_div(std::max<int64_t>(0, first - low), std::abs(run.step));
  int64_t from_back = ceil_div(std::max<int64_t>(0, high - last), std::abs(run.step));
  if (run.step < 0) std::swap(from_front, from_back);
  run.extent -= from_front + from_back;
  walk.start[axis] += from_front * run.step;
  walk.offset += from_front * run.stride;
  return run.extent > 0;
}

/// The part of `read` that lies in the box `written`, if there is one and it is a region.
std::optional<CopyRegion> intersect(Walk read, const Walk& written, int input) {
  Shape source_strides(read.start.size(), 0);
  for (const Run& run : written.runs) {
    if (run.step != 1 || std::ranges::count(written.runs, run.grid_axis, &Run::grid_axis) > 1)
      return {};
    source_strides[run.grid_axis] = run.stride;
  }
  CopyRegion region;
  region.input = input;
  region.source_offset = written.offset;
  for (size_t axis = 0; axis < read.start.size(); ++axis) {
    const auto [first, last] = written.reach(axis);
    if (!clip(read, axis, first, last)) return {};
    region.source_offset += (read.start[axis] - first) * source_strides[axis];
  }
  region.target_offset = read.offset;
  for (const Run& run : read.runs) {
    region.extents.push_back(run.extent);
    region.source_strides.push_back(run.step * source_strides[run.grid_axis]);
    region.target_strides.push_back(run.stride);
  }
  return region.simplified();
}

}  // namespace

std::optional<std::vector<CopyRegion>> compose_regions(const ops::Copy& producer,
                                                       const CopyRegion& region) {
  const auto grid = Grid::of(producer.regions, producer.type.size());
  if (!grid) return {};
  const auto read = grid->walk(region.extents, region.source_offset, region.source_strides,
                               region.target_offset, region.target_strides);
  if (!read) return {};
  std::vector<CopyRegion> pieces;
  int64_t missing = element_count(region.extents);
  for (const CopyRegion& part : producer.regions) {
    if (element_count(part.extents) == 0) continue;
    const auto written = grid->walk(part.extents, part.target_offset, part.target_strides,
                                    part.source_offset, part.source_strides);
    auto piece = written ? intersect(*read, *written, part.input) : std::nullopt;
    if (!piece) continue;
    missing -= element_count(piece->extents);
    pieces.push_back(std::move(*piece));
  }
  // The pieces never overlap, so their sizes tell whether any was left out.
  if (missing != 0) return {};
  return pieces;
}

}  // namespace falconet::passes
