// Reads an output as a classifier's scores.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "results/predictions.hpp"

namespace falconet::cli {
namespace {

constexpr size_t shown_classes = 5;

/// The number of classes in a shape of [classes] or [batch, classes], ignoring axes of extent 1.
/// Returns 0 for any other shape, such as a segmentation's.
size_t class_count(Shape shape) {
  const bool is_single = shape.size() < 2 || shape[0] == 1;
  std::erase(shape, 1);
  if (shape.empty()) return 1;
  return shape.size() <= (is_single ? 1 : 2) ? shape.back() : 0;
}

std::vector<size_t> top_classes(std::span<const double> scores) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto rank = [&](size_t i) { return std::isnan(scores[i]) ? INFINITY : -scores[i]; };
  std::ranges::stable_sort(order, {}, rank);
  order.resize(std::min(order.size(), shown_classes));
  return order;
}

/// A binary classifier gives one number, the probability p of the second class. This expands each
/// to the pair (1 - p, p).
std::vector<double> both_probabilities(const std::vector<double>& scores) {
  std::vector<double> probabilities;
  for (const double probability : scores)
    probabilities.insert(probabilities.end(), {1 - probability, probability});
  return probabilities;
}

bool is_probability(double score) { return score >= 0 && score <= 1; }

}  // namespace

std::optional<Predictions> find_classes(std::span<const OutputTensor> outputs,
                                        const Labels& labels) {
  for (const OutputTensor& output : outputs) {
    size_t classes = class_count(output.tensor.shape());
    const bool is_one_probability = classes == 1 && labels.size() == 2 && !labels.for_classes(1) &&
                                    std::ranges::all_of(output.values(), is_probability);
    if (is_one_probability) classes = 2;
    const auto names = classes > 0 ? labels.for_classes(classes) : std::nullopt;
    if (!names) continue;
    const std::vector<double> scores =
        is_one_probability ? both_probabilities(output.values()) : output.values();
    Predictions predictions{Predictions::Kind::classes};
    for (size_t start = 0; start < scores.size(); start += classes) {
      for (const size_t class_id : top_classes(std::span(scores).subspan(start, classes))) {
        predictions.list.push_back({class_id, (*names)[class_id], scores[start + class_id]});
        if (scores.size() > classes) predictions.list.back().item = start / classes;
      }
    }
    return predictions;
  }
  return std::nullopt;
}

}  // namespace falconet::cli
