#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "results/report.hpp"

namespace falconet::cli {
namespace {

using Json = nlohmann::ordered_json;

/// Room for an embedding, but not for a picture.
constexpr size_t most_json_values = 4096;

/// Whole numbers have no point, and what was a float keeps its short spelling: 0.3, and not
/// 0.30000001192092896. NaN and infinity become null.
Json json_number(double value) {
  if (value == std::floor(value) && std::abs(value) < 0x1p53) return static_cast<int64_t>(value);
  if (!(std::abs(value) < 1e38) || static_cast<float>(value) != value) return value;
  std::array<char, 32> digits{};
  const char* end = std::to_chars(digits.begin(), digits.end(), static_cast<float>(value)).ptr;
  std::from_chars(digits.data(), end, value);
  return value;
}

Json json_numbers(std::span<const double> values) {
  Json list = Json::array();
  for (const double value : values) list.push_back(json_number(value));
  return list;
}

Json json_output(const Output& output) {
  Json entry = {{"name", output.info.name}, {"shape", output.tensor.shape()}};
  const std::vector<double> values = output.values();
  if (values.size() <= most_json_values) {
    entry["values"] = json_numbers(values);
  } else if (const Statistics statistics = statistics_of(values); statistics.count > 0) {
    entry["min"] = json_number(statistics.least);
    entry["mean"] = json_number(statistics.mean);
    entry["max"] = json_number(statistics.most);
  }
  return entry;
}

Json json_prediction(const Prediction& prediction, const Result& result) {
  const Predictions::Kind kind = result.predictions->kind;
  Json entry = {{"class", prediction.number}};
  entry["label"] = prediction.label.empty() ? Json() : Json(prediction.label);
  entry[kind == Predictions::Kind::segments ? "share" : "score"] = json_number(prediction.score);
  if (kind == Predictions::Kind::objects)
    entry["box"] = json_numbers(box_of(prediction, result.framing));
  if (prediction.item) entry["item"] = *prediction.item;
  return entry;
}

/// Paths and labels needn't be UTF-8, but JSON must.
std::string one_line(const Json& record) {
  return record.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string json_line(const Result& result, const std::string& file) {
  constexpr std::array keys = {"classes", "objects", "segments"};
  Json record = Json::object();
  if (!file.empty()) record["file"] = file;
  if (result.framing) {
    record["width"] = result.framing->width;
    record["height"] = result.framing->height;
  }
  Json& list =
      record[result.predictions ? keys[static_cast<size_t>(result.predictions->kind)] : "outputs"];
  list = Json::array();
  if (result.predictions) {
    for (const Prediction& prediction : result.predictions->list)
      list.push_back(json_prediction(prediction, result));
  } else {
    for (const Output& output : result.outputs) list.push_back(json_output(output));
  }
  return one_line(record);
}

std::string json_error_line(const std::string& error, const std::string& file) {
  return one_line({{"file", file}, {"error", error}});
}

}  // namespace falconet::cli
