// The result of `run` as a line of JSON.

#include <charconv>
#include <cmath>

#include "json/json.hpp"
#include "platform/parse_real.hpp"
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
  const char* end =
      std::to_chars(digits.data(), digits.data() + digits.size(), static_cast<float>(value)).ptr;
  platform::parse_real(digits.data(), end, value);
  return value;
}

Json json_output(const RunResult& result, size_t output) {
  Json entry =
      object_of({{"name", result.infos[output].name}, {"shape", result.outputs[output].shape()}});
  const std::vector<double> values = result.values(output);
  if (values.size() <= max_json_values) {
    entry["values"] = array_of(values, json_number);
  } else if (const Statistics statistics = statistics_of(values); statistics.count > 0) {
    entry["min"] = json_number(statistics.min);
    entry["mean"] = json_number(statistics.mean);
    entry["max"] = json_number(statistics.max);
  }
  return entry;
}

Json json_class(size_t id, std::string_view label, const char* score_key, double score) {
  return object_of({{"class", id},
                    {"label", label.empty() ? Json() : Json(std::string(label))},
                    {score_key, json_number(score)}});
}

Json json_mask(const vision::Mask& mask) {
  const MaskRuns runs = runs_of(mask);
  const std::array box{mask.left, mask.top, mask.left + mask.width, mask.top + mask.height};
  return object_of({{"area", runs.area}, {"box", box}, {"runs", runs.lengths}});
}

Json json_object(const vision::Object& object, const RunResult& result) {
  Json entry = json_class(object.class_id, object.label, "score", object.score);
  entry["box"] = array_of(result.edges_of(object.box), json_number);
  if (object.mask) entry["mask"] = json_mask(*object.mask);
  if (object.keypoints.empty()) return entry;
  entry["keypoints"] = array_of(object.keypoints, [&](const vision::Keypoint& keypoint) {
    const auto [x, y] = result.position_of(keypoint);
    return array_of(std::array{x, y, keypoint.score}, json_number);
  });
  return entry;
}

void add_findings(const RunResult& result, Json& record) {
  const vision::Results& found = *result.found;
  if (found.task == vision::Task::classes) {
    record["classes"] = array_of(found.classes, [&](const vision::Class& best) {
      Json entry = json_class(best.id, best.label, "score", best.score);
      if (result.has_items()) entry["item"] = best.item;
      return entry;
    });
  } else if (found.task == vision::Task::segments) {
    record["segments"] = array_of(found.classes, [](const vision::Class& segment) {
      return json_class(segment.id, segment.label, "share", segment.score);
    });
  } else if (found.task == vision::Task::picture) {
    record["picture"] = object_of({{"width", found.picture.width},
                                   {"height", found.picture.height},
                                   {"channels", found.picture.channels}});
  } else {
    record["objects"] = array_of(
        found.objects, [&](const vision::Object& object) { return json_object(object, result); });
  }
}

}  // namespace

std::string json_line(const RunResult& result) {
  Json record = Json::object();
  if (!result.file.empty()) record["file"] = result.file;
  if (result.frame) record["frame"] = *result.frame;
  if (result.layout) {
    record["width"] = result.layout->width;
    record["height"] = result.layout->height;
  }
  if (result.found != nullptr) {
    add_findings(result, record);
  } else {
    Json& list = record["outputs"] = Json::array();
    for (size_t i = 0; i < result.outputs.size(); ++i) list.push_back(json_output(result, i));
  }
  return one_line(record);
}

std::string json_error_line(const std::string& error, const std::string& file) {
  return one_line(object_of({{"file", file}, {"error", error}}));
}

}  // namespace falconet::cli
