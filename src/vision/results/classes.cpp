#include "vision/results/classes.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace falconet::vision {
namespace {

/// The number of classes in a shape of [classes] or [batch, classes], ignoring axes of extent 1.
/// Returns 0 for any other shape, such as a segmentation's.
int64_t class_count(const Shape& shape) {
  const bool is_single = shape.size() < 2 || shape[0] == 1;
  int64_t axes = 0, last = 1;
  for (const int64_t extent : shape) {
    if (extent == 1) continue;
    ++axes;
    last = extent;
  }
  return axes <= (is_single ? 1 : 2) ? last : 0;
}

bool lies_in_unit_range(const Reals& scores) {
  for (int64_t i = 0; i < scores.size(); ++i) {
    if (!(scores[i] >= 0 && scores[i] <= 1)) return false;
  }
  return true;
}

/// Quantising rounds the many small probabilities to 0, so their sum may fall well short of 1.
bool is_distribution(const Reals& scores, int64_t classes) {
  double sum = 0;
  for (int64_t i = 0; i < classes; ++i) sum += scores[i];
  return classes > 1 && lies_in_unit_range(scores) && sum > 0.5 && sum < 1.1;
}

}  // namespace

void ClassReader::add_best(size_t item, size_t most, const ClassNames::Names& names) {
  order_.resize(scores_.size());
  std::iota(order_.begin(), order_.end(), 0);
  const auto rank = [&](size_t id) {
    return std::pair(std::isnan(scores_[id]) ? INFINITY : -scores_[id], id);
  };
  const auto end = order_.begin() + static_cast<int64_t>(std::min(most, order_.size()));
  std::ranges::partial_sort(order_, end, {}, rank);
  for (const size_t id : std::span(order_.begin(), end))
    classes_.push_back({id, ClassNames::name(names, id), scores_[id], item});
}

bool ClassReader::read(const Reading& reading, Results& results) {
  const std::optional<Labels>& labels = reading.names.labels();
  for (size_t output = 0; output < reading.tensors.size(); ++output) {
    const Reals scores = reading.output(output);
    const int64_t count = class_count(scores.shape());
    if (count == 0) continue;
    // A binary classifier gives one number, the probability of the second class.
    const bool is_binary = count == 1 && labels && labels->size() == 2 &&
                           reading.names.for_classes(1) == nullptr && lies_in_unit_range(scores);
    const ClassNames::Names* names = reading.names.for_classes(is_binary ? 2 : count);
    if (names == nullptr) continue;
    if (!labels && !reading.task && (scores.size() == 0 || !is_distribution(scores, count)))
      continue;
    classes_.clear();
    for (int64_t start = 0; start < scores.size(); start += count) {
      scores_.clear();
      if (is_binary) scores_.push_back(1 - scores[start]);
      for (int64_t id = 0; id < count; ++id) scores_.push_back(scores[start + id]);
      add_best(start / count, reading.options.top, *names);
    }
    reading.note_assumed("a probability for each class", has_given_notice_);
    results.task = Task::classes;
    results.classes = classes_;
    return true;
  }
  return false;
}

}  // namespace falconet::vision
