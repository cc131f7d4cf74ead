#include "classes.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <numeric>

#include "elements.hpp"
#include "message.hpp"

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

void print_ranking(std::span<const double> scores, const std::vector<std::string>& names) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto rank = [&](size_t i) { return std::isnan(scores[i]) ? INFINITY : -scores[i]; };
  std::ranges::stable_sort(order, {}, rank);
  order.resize(std::min(order.size(), shown_classes));
  for (const size_t i : order) {
    print(concat(std::fixed, std::setprecision(4), std::setw(8), scores[i], "  ", names[i],
                 " (class ", i, ")"));
  }
}

}  // namespace

void print_best_classes(std::span<const TensorInfo> infos, std::span<const Tensor> outputs,
                        const Labels& labels) {
  std::string found;
  for (size_t i = 0; i < outputs.size(); ++i) {
    found += concat(i > 0 ? ", '" : "'", infos[i].name, "' is ", describe(outputs[i].shape()));
    const size_t classes = class_count(outputs[i].shape());
    const auto names = classes > 0 ? labels.for_classes(classes) : std::nullopt;
    if (!names) continue;
    const std::vector<double> scores = real_values(outputs[i], infos[i].quantisation);
    for (size_t start = 0; start < scores.size(); start += classes) {
      if (scores.size() > classes) print(concat("item ", start / classes, ":"));
      print_ranking(std::span(scores).subspan(start, classes), *names);
    }
    return;
  }
  fail(labels.path(), " has ", counted(labels.size(), "label"),
       ", but no output is a list of that many scores: ", found,
       ". The file needs one label a line, with no title line");
}

}  // namespace falconet::cli
