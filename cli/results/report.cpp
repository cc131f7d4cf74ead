// The figures that the text and the JSON share.

#include "results/report.hpp"

#include <algorithm>
#include <cmath>

namespace falconet::cli {
namespace {

/// Adding 0 keeps a position just left of the picture from being printed as "-0".
double nearest_whole(double number) { return std::round(number) + 0.0; }

}  // namespace

std::array<double, 4> RunResult::edges_of(const vision::Box& box) const {
  const auto edge = [&](double position) { return layout ? nearest_whole(position) : position; };
  return {edge(box.left), edge(box.top), edge(box.right), edge(box.bottom)};
}

std::array<double, 2> RunResult::position_of(const vision::Keypoint& keypoint) const {
  if (!layout) return {keypoint.x, keypoint.y};
  return {nearest_whole(10 * keypoint.x) / 10, nearest_whole(10 * keypoint.y) / 10};
}

Statistics statistics_of(const std::vector<double>& values) {
  Statistics result{.min = INFINITY};
  double sum = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(values[i])) continue;
    if (result.count++ == 0 || values[i] > result.max) {
      result.max = values[i];
      result.index_of_max = i;
    }
    result.min = std::min(result.min, values[i]);
    sum += values[i];
  }
  if (result.count > 0) result.mean = sum / static_cast<double>(result.count);
  return result;
}

MaskRuns runs_of(const vision::Mask& mask) {
  std::vector<uint8_t> coverage(mask.width * mask.height);
  mask.render(coverage);
  MaskRuns runs{.lengths = {0}};
  for (const uint8_t level : coverage) {
    const bool is_inside = level >= 128, was_inside = runs.lengths.size() % 2 == 0;
    if (is_inside != was_inside) runs.lengths.push_back(0);
    ++runs.lengths.back();
    runs.area += is_inside ? 1 : 0;
  }
  return runs;
}

}  // namespace falconet::cli
