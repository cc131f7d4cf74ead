#include <algorithm>
#include <cmath>
#include <numeric>

#include "results/predictions.hpp"

namespace falconet::cli {
namespace {

constexpr size_t shown_classes = 5;

/// The classes in [classes] or [batch, classes], with any axes of extent 1 among them; 0 for any
/// other shape, such as a segmentation's.
size_t class_count(Shape shape) {
  const bool is_single = shape.size() < 2 || shape[0] == 1;
  std::erase(shape, 1);
  if (shape.empty()) return 1;
  return shape.size() <= (is_single ? 1 : 2) ? shape.back() : 0;
}

std::vector<size_t> best_of(std::span<const double> scores) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto rank = [&](size_t i) { return std::isnan(scores[i]) ? INFINITY : -scores[i]; };
  std::ranges::stable_sort(order, {}, rank);
  order.resize(std::min(order.size(), shown_classes));
  return order;
}

/// One output from 0 to 1 tells two classes apart, as the chance of the second.
std::vector<double> both_chances(const std::vector<double>& scores) {
  std::vector<double> chances;
  for (const double chance : scores) chances.insert(chances.end(), {1 - chance, chance});
  return chances;
}

bool is_chance(double score) { return score >= 0 && score <= 1; }

}  // namespace

std::optional<Predictions> find_classes(std::span<const Output> outputs, const Labels& labels) {
  for (const Output& output : outputs) {
    size_t classes = class_count(output.tensor.shape());
    const bool is_one_chance = classes == 1 && labels.size() == 2 && !labels.for_classes(1) &&
                               std::ranges::all_of(output.values(), is_chance);
    if (is_one_chance) classes = 2;
    const auto names = classes > 0 ? labels.for_classes(classes) : std::nullopt;
    if (!names) continue;
    const std::vector<double> scores =
        is_one_chance ? both_chances(output.values()) : output.values();
    Predictions predictions{Predictions::Kind::classes};
    for (size_t start = 0; start < scores.size(); start += classes) {
      for (const size_t number : best_of(std::span(scores).subspan(start, classes))) {
        predictions.list.push_back({number, (*names)[number], scores[start + number]});
        if (scores.size() > classes) predictions.list.back().item = start / classes;
      }
    }
    return predictions;
  }
  return std::nullopt;
}

}  // namespace falconet::cli
