// Reads the outputs of TFLite's detection post-processing as objects.

#include <algorithm>
#include <cmath>
#include <functional>

#include "results/predictions.hpp"

namespace falconet::cli {
namespace {

struct Detections {
  /// Four numbers for each box: its top, left, bottom and right.
  std::vector<double> boxes;
  std::vector<double> classes;
  std::vector<double> scores;
};

bool are_whole(const std::vector<double>& values) {
  return std::ranges::all_of(values, [](double value) { return value == std::floor(value); });
}

/// Finds the boxes, classes and scores among the outputs. Classes and scores have the same shape
/// and seldom have telling names, but classes are always whole numbers. If both are whole, the
/// order decides: TensorFlow 1 exports boxes, classes and scores, and TensorFlow 2 exports scores,
/// boxes and classes.
std::optional<Detections> detections_in(std::span<const OutputTensor> outputs) {
  const auto boxes = std::ranges::find_if(outputs, [](const OutputTensor& output) {
    const Shape& shape = output.tensor.shape();
    return shape.size() == 3 && shape[0] == 1 && shape[2] == 4;
  });
  if (boxes == outputs.end()) return std::nullopt;
  std::vector<const OutputTensor*> lists;
  for (const OutputTensor& output : outputs) {
    if (output.tensor.shape() == Shape{1, boxes->tensor.shape()[1]}) lists.push_back(&output);
  }
  if (lists.size() < 2) return std::nullopt;
  Detections found{boxes->values(), lists[0]->values(), lists[1]->values()};
  if (!are_whole(found.classes) || (are_whole(found.scores) && lists[0] < &*boxes)) {
    std::swap(found.classes, found.scores);
  }
  return found;
}

}  // namespace

std::optional<Predictions> find_objects(std::span<const OutputTensor> outputs, size_t classes,
                                        const std::optional<Labels>& labels, double threshold) {
  const std::optional<Detections> found = detections_in(outputs);
  const auto names = labels ? labels->for_classes(classes) : std::nullopt;
  if (!found || (labels && !names)) return std::nullopt;
  Predictions predictions{Predictions::Kind::objects};
  for (size_t i = 0; i < found->scores.size(); ++i) {
    const auto side = [&](size_t index) {
      return std::clamp(found->boxes[4 * i + index], 0.0, 1.0);
    };
    const double top = side(0), left = side(1), bottom = side(2), right = side(3);
    const double class_value = found->classes[i];
    // Unused entries hold empty boxes. A NaN also fails these comparisons.
    const bool is_object = left < right && top < bottom && found->scores[i] >= threshold &&
                           class_value >= 0 && class_value < static_cast<double>(classes);
    if (!is_object) continue;
    const auto class_id = static_cast<size_t>(class_value);
    predictions.list.push_back(
        {class_id, names ? (*names)[class_id] : "", found->scores[i], {left, top, right, bottom}});
  }
  std::ranges::stable_sort(predictions.list, std::greater(), &Prediction::score);
  return predictions;
}

}  // namespace falconet::cli
