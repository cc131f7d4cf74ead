// The result of `run` as a line of JSON.

#include <charconv>
#include <cmath>

#include "json/json.hpp"
#include "results/report.hpp"

namespace falconet::cli {
namespace {

/// An output with more values than this is summarised. An embedding fits, and a picture doesn't.
constexpr size_t max_json_values = 4096;

/// Converts a number so that it prints briefly: an integer without a decimal point, and a float32
/// value with its shortest digits, as 0.3 rather than 0.30000001192092896. NaN and infinities
/// become null.
Json json_number(double value) {
  if (value == std::floor(value) && std::abs(value) < 0x1p53) return static_cast<int64_t>(value);
  if (!(std::abs(value) < 1e38) || static_cast<float>(value) != value) return value;
  std::array<char, 32> digits{};
  const char* end = std::to_chars(digits.begin(), digits.end(), static_cast<float>(value)).ptr;
  std::from_chars(digits.data(), end, value);
  return value;
}

Json json_output(const OutputTensor& output) {
  Json entry = object_of({{"name", output.info.name}, {"shape", output.tensor.shape()}});
  const std::vector<double> values = output.values();
  if (values.size() <= max_json_values) {
    entry["values"] = array_of(values, json_number);
  } else if (const Statistics statistics = statistics_of(values); statistics.count > 0) {
    entry["min"] = json_number(statistics.min);
    entry["mean"] = json_number(statistics.mean);
    entry["max"] = json_number(statistics.max);
  }
  return entry;
}

Json json_prediction(const Prediction& prediction, const RunResult& result) {
  const Predictions::Kind kind = result.predictions->kind;
  Json entry = object_of({{"class", prediction.class_id}});
  entry["label"] = prediction.label.empty() ? Json() : Json(prediction.label);
  entry[kind == Predictions::Kind::segments ? "share" : "score"] = json_number(prediction.score);
  if (kind == Predictions::Kind::objects)
    entry["box"] = array_of(box_of(prediction, result.geometry), json_number);
  if (prediction.item) entry["item"] = *prediction.item;
  return entry;
}

}  // namespace

std::string json_line(const RunResult& result, const std::string& file) {
  constexpr std::array keys = {"classes", "objects", "segments"};
  Json record = Json::object();
  if (!file.empty()) record["file"] = file;
  if (result.geometry) {
    record["width"] = result.geometry->width;
    record["height"] = result.geometry->height;
  }
  Json& list =
      record[result.predictions ? keys[static_cast<size_t>(result.predictions->kind)] : "outputs"];
  list = Json::array();
  if (result.predictions) {
    for (const Prediction& prediction : result.predictions->list)
      list.push_back(json_prediction(prediction, result));
  } else {
    for (const OutputTensor& output : result.outputs) list.push_back(json_output(output));
  }
  return one_line(record);
}

std::string json_error_line(const std::string& error, const std::string& file) {
  return one_line(object_of({{"file", file}, {"error", error}}));
}

}  // namespace falconet::cli
