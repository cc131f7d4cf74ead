// Composes the strided regions of two Copies, so that the tensor between them is never written.
//
// That tensor is given a shape, called the grid, in which each region that writes it is a box. A
// region that reads it is cut at the sides of those boxes, and each piece then reads the input that
// its box came from.

#include "passes/compose_regions.hpp"

#include <algorithm>

namespace falconet::passes {
namespace {

using ops::CopyRegion;

SymInt magnitude(SymInt number) { return number < 0 ? -number : number; }

/// An axis of a region that moves along just one axis of the grid.
struct GridAxisMove {
  SymInt extent = 1;
  size_t grid_axis = 0;
  SymInt step = 0;
  /// The stride on the region's other side.
  SymInt stride = 0;

  SymInt lowest() const { return std::min<SymInt>(0, step * (extent - 1)); }
  SymInt highest() const { return std::max<SymInt>(0, step * (extent - 1)); }
};

/// A region whose accesses to the tensor in between are given in the grid's coordinates. Its
/// accesses to its other tensor are still offsets and strides in elements.
struct GridRegion {
  SymShape start;
  SymInt offset = 0;
  std::vector<GridAxisMove> moves;

  /// The first and last coordinate that it reaches along an axis.
  std::pair<SymInt, SymInt> reach(size_t axis) const {
    std::pair result{start[axis], start[axis]};
    for (const GridAxisMove& move : moves) {
      if (move.grid_axis != axis) continue;
      result.first += move.lowest();
      result.second += move.highest();
    }
    return result;
  }
};

class Grid {
 public:
  /// The grid with the fewest axes that has an axis for each of the regions' target strides.
  static std::optional<Grid> of(const std::vector<CopyRegion>& regions, SymInt size) {
    Grid grid;
    grid.strides_ = {1};
    for (const CopyRegion& region : regions) {
      for (size_t axis = 0; axis < region.extents.size(); ++axis) {
        if (region.extents[axis] > 1) grid.strides_.push_back(region.target_strides[axis]);
      }
    }
    std::ranges::sort(grid.strides_, std::greater());
    grid.strides_.erase(std::ranges::unique(grid.strides_).begin(), grid.strides_.end());
    for (const SymInt stride : grid.strides_) {
      if (stride <= 0 || size % stride != 0) return {};
      grid.extents_.push_back(size / stride);
      size = stride;
    }
    return grid;
  }

  std::optional<GridRegion> on_grid(const SymShape& extents, SymInt offset, const SymShape& strides,
                                    SymInt other_offset, const SymShape& other_strides) const {
    GridRegion on_grid{{}, other_offset, {}};
    for (size_t axis = 0; axis < strides_.size(); ++axis) {
      on_grid.start.push_back(offset / strides_[axis] % extents_[axis]);
    }
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      if (!add_moves(on_grid.moves, extents[axis], strides[axis], other_strides[axis])) return {};
    }
    for (size_t axis = 0; axis < strides_.size(); ++axis) {
      const auto [first, last] = on_grid.reach(axis);
      if (first < 0 || last >= extents_[axis]) return {};
    }
    return on_grid;
  }

 private:
  /// Splits a region's axis where it wraps around one of the grid's.
  bool add_moves(std::vector<GridAxisMove>& moves, SymInt extent, SymInt stride,
                 SymInt other) const {
    if (extent == 1) return true;
    size_t axis = 0;
    while (stride != 0 && strides_[axis] > magnitude(stride)) ++axis;
    if (stride % strides_[axis] != 0) return false;
    const SymInt step = stride / strides_[axis];
    if (magnitude(step) * (extent - 1) >= extents_[axis]) {
      const SymInt lap = extents_[axis] / magnitude(step);
      if (lap < 2 || lap * magnitude(step) != extents_[axis] || extent % lap != 0) return false;
      if (!add_moves(moves, extent / lap, stride * lap, other * lap)) return false;
      extent = lap;
    }
    moves.push_back({extent, axis, step, other});
    return true;
  }

  SymShape strides_;
  SymShape extents_;
};

/// Shortens the region's longest-stepping move along an axis so that it stays in [first, last].
/// False if none of it does.
bool clip(GridRegion& on_grid, size_t axis, SymInt first, SymInt last) {
  const auto [low, high] = on_grid.reach(axis);
  if (low >= first && high <= last) return true;
  if (high < first || low > last) return false;
  GridAxisMove& move =
      *std::ranges::max_element(on_grid.moves, {}, [&](const GridAxisMove& candidate) {
        return candidate.grid_axis == axis ? magnitude(candidate.step) : SymInt(0);
      });
  SymInt from_front = ceil_div(std::max<SymInt>(0, first - low), magnitude(move.step));
  SymInt from_back = ceil_div(std::max<SymInt>(0, high - last), magnitude(move.step));
  if (move.step < 0) std::swap(from_front, from_back);
  move.extent -= from_front + from_back;
  on_grid.start[axis] += from_front * move.step;
  on_grid.offset += from_front * move.stride;
  return move.extent > 0;
}

/// The part of `read` that lies in the box `written`, if there is one and it is a region.
std::optional<CopyRegion> intersect(GridRegion read, const GridRegion& written, int input) {
  SymShape source_strides(read.start.size(), 0);
  for (const GridAxisMove& move : written.moves) {
    if (move.step != 1 ||
        std::ranges::count(written.moves, move.grid_axis, &GridAxisMove::grid_axis) > 1)
      return {};
    source_strides[move.grid_axis] = move.stride;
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
  for (const GridAxisMove& move : read.moves) {
    region.extents.push_back(move.extent);
    region.source_strides.push_back(move.step * source_strides[move.grid_axis]);
    region.target_strides.push_back(move.stride);
  }
  return region.simplified();
}

}  // namespace

std::optional<std::vector<CopyRegion>> compose_regions(const ops::Copy& producer,
                                                       const CopyRegion& region) {
  const auto grid = Grid::of(producer.regions, producer.type.size());
  if (!grid) return {};
  const auto read = grid->on_grid(region.extents, region.source_offset, region.source_strides,
                                  region.target_offset, region.target_strides);
  if (!read) return {};
  std::vector<CopyRegion> pieces;
  SymInt missing = element_count(region.extents);
  for (const CopyRegion& part : producer.regions) {
    if (element_count(part.extents) == 0) continue;
    const auto written = grid->on_grid(part.extents, part.target_offset, part.target_strides,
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
