// The result of `run` as text.

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "message.hpp"
#include "results/report.hpp"

namespace falconet::cli {
namespace {

constexpr size_t max_listed_values = 10;

std::string summary_of(const std::vector<double>& values) {
  if (values.empty()) return "empty";
  if (values.size() <= max_listed_values) {
    std::string list;
    for (const double value : values) list += concat(list.empty() ? "" : " ", value);
    return list;
  }
  const auto [count, min, mean, max, place] = statistics_of(values);
  if (count == 0) return "all NaN";
  return concat("min ", min, ", mean ", mean, ", max ", max, " at ", place,
                count < values.size() ? concat(", ", values.size() - count, " NaN") : "");
}

void print_summary(const OutputTensor& output) {
  const char* reading = output.info.quantisation                    ? "dequantised: "
                        : output.tensor.dtype() == DType::complex64 ? "magnitudes: "
                                                                    : "";
  print(concat(output.info.name, ": ", describe(output.tensor)));
  print(concat("  ", reading, summary_of(output.values())));
}

std::string line_for(const Prediction& prediction, const RunResult& result) {
  const std::string name = prediction.label.empty()
                               ? concat("class ", prediction.class_id)
                               : concat(prediction.label, " (class ", prediction.class_id, ")");
  if (result.predictions->kind == Predictions::Kind::segments) {
    return concat(std::fixed, std::setprecision(2), std::setw(7), 100 * prediction.score, "%  ",
                  name);
  }
  std::string line =
      concat(std::fixed, std::setprecision(4), std::setw(8), prediction.score, "  ", name);
  if (result.predictions->kind == Predictions::Kind::objects) {
    const auto [left, top, right, bottom] = box_of(prediction, result.geometry);
    line += concat(" from (", left, ", ", top, ") to (", right, ", ", bottom, ")");
  }
  return line;
}

}  // namespace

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

std::array<double, 4> box_of(const Prediction& object,
                             const std::optional<ImageGeometry>& geometry) {
  std::array<double, 4> box = object.box;
  for (size_t i = 0; geometry && i < box.size(); ++i) {
    box[i] =
        std::round(box[i] * static_cast<double>(i % 2 == 0 ? geometry->width : geometry->height));
  }
  return box;
}

void print_result(const RunResult& result, double threshold) {
  if (!result.predictions) {
    for (const OutputTensor& output : result.outputs) print_summary(output);
    return;
  }
  std::optional<size_t> item;
  for (const Prediction& prediction : result.predictions->list) {
    if (prediction.item != item) print(concat("item ", *prediction.item, ":"));
    item = prediction.item;
    print(line_for(prediction, result));
  }
  if (result.predictions->kind == Predictions::Kind::objects && result.predictions->list.empty()) {
    print(concat("no object scores ", threshold, " or more; --threshold sets that"));
  }
}

}  // namespace falconet::cli
