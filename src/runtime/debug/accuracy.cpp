#include "falconet/accuracy.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"

namespace falconet {

int64_t scores_per_item(const Shape& output) {
  if (output.empty()) return 0;
  Shape item(output.begin() + (output.size() > 1 ? 1 : 0), output.end());
  std::erase(item, 1);
  return item.empty() ? 1 : item.size() == 1 ? item[0] : 0;
}

void Classifications::add(std::span<const float> scores, std::optional<int64_t> label) {
  if (scores.empty() || (!items_.empty() && std::ssize(scores) != width_)) {
    fail(Error::Kind::invalid_argument, "an item has {} scores, but those before it have {}",
         scores.size(), width_);
  }
  width_ = std::ssize(scores);
  if (label && (*label < 0 || *label >= classes())) {
    fail(Error::Kind::invalid_argument,
         "the data has the label {}, but the model's {} classes are numbered from 0", *label,
         classes());
  }
  const auto ranks_before = [&](int64_t a, int64_t b) {
    if (std::isnan(scores[a]) != std::isnan(scores[b])) return std::isnan(scores[b]);
    return scores[a] > scores[b] || (!(scores[a] < scores[b]) && a < b);
  };
  Item item{.label = label, .first_score = scores[0]};
  for (int64_t i = 0; i < width_; ++i) {
    if (ranks_before(i, item.top_class)) item.top_class = i;
    if (label && width_ > 1 && ranks_before(i, *label)) ++item.rank;
  }
  if (scores[0] < 0 || scores[0] > 1) are_probabilities_ = false;
  items_.push_back(item);
}

int64_t Classifications::top_class(size_t item) const {
  if (width_ > 1) return items_.at(item).top_class;
  return items_.at(item).first_score > (are_probabilities_ ? 0.5F : 0.0F) ? 1 : 0;
}

std::optional<double> Classifications::accuracy(int top) const {
  double labelled = 0, right = 0;
  for (size_t i = 0; i < items_.size(); ++i) {
    if (!items_[i].label) continue;
    const int64_t rank = width_ > 1 ? items_[i].rank : std::abs(top_class(i) - *items_[i].label);
    ++labelled;
    if (rank < top) ++right;
  }
  return labelled > 0 ? std::optional(right / labelled) : std::nullopt;
}

std::optional<double> Classifications::agreement(const Classifications& other) const {
  if (items_.empty() || other.size() != size() || other.classes() != classes()) return {};
  double same = 0;
  for (size_t i = 0; i < size(); ++i) same += top_class(i) == other.top_class(i) ? 1 : 0;
  return same / static_cast<double>(size());
}

}  // namespace falconet
