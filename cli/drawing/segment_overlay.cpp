#include "drawing/segment_overlay.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

namespace falconet::cli {
namespace {

/// For one axis: the two cells of the class map that lie around a pixel of the picture, and their
/// interpolation weights. The map's `count` cells span the picture from `start` to `end`.
struct BilinearTaps {
  std::array<size_t, 2> cells;
  std::array<double, 2> weights;

  BilinearTaps(int pixel, double start, double end, size_t count) {
    const auto last = static_cast<double>(count - 1);
    const double place =
        std::clamp((pixel + 0.5 - start) * (last + 1) / (end - start) - 0.5, 0.0, last);
    const double before = std::floor(place);
    cells = {static_cast<size_t>(before), static_cast<size_t>(std::ceil(place))};
    weights = {1 - (place - before), place - before};
  }
};

struct Vote {
  uint32_t class_id = 0;
  double weight = 0;
};

/// The four cells around a pixel vote for their classes with their bilinear weights. Returns the
/// totals, highest first.
std::array<Vote, 4> votes_at(const vision::Raster<uint32_t>& map, const BilinearTaps& rows,
                             const BilinearTaps& columns) {
  std::array<Vote, 4> votes{};
  for (size_t i = 0; i < votes.size(); ++i) {
    votes[i].class_id = map.elements[rows.cells[i / 2] * map.width + columns.cells[i % 2]];
    std::ranges::find(votes, votes[i].class_id, &Vote::class_id)->weight +=
        rows.weights[i / 2] * columns.weights[i % 2];
  }
  std::ranges::sort(votes, std::greater(), &Vote::weight);
  return votes;
}

}  // namespace

void overlay_segments(const vision::Raster<uint32_t>& map, const Colours& colours, double opacity,
                      Canvas& canvas) {
  if (map.elements.empty()) return;
  const auto [left, top, right, bottom] = map.area;
  const double pixels_per_cell = std::max((right - left) / static_cast<double>(map.width), 1.0);
  for (int y = static_cast<int>(std::lround(top)); y < std::lround(bottom); ++y) {
    const BilinearTaps rows(y, top, bottom, map.height);
    for (int x = static_cast<int>(std::lround(left)); x < std::lround(right); ++x) {
      const std::array<Vote, 4> votes = votes_at(map, rows, {x, left, right, map.width});
      // The winner's lead grows by 2 over a cell, which gives the distance to the outline.
      const double distance = (votes[0].weight - votes[1].weight) * pixels_per_cell / 2;
      const double coverage = std::min(0.5 + distance, 1.0);
      for (size_t i = 0; i < 2; ++i) {
        const auto colour = colours.find(votes[i].class_id);
        if (colour == colours.end()) continue;
        canvas.blend(x, y, colour->second, opacity * (i == 0 ? coverage : 1 - coverage));
      }
    }
  }
}

}  // namespace falconet::cli
