// The metadata that ultralytics, and YOLOv5 before it, put in their exports.

#include <cctype>

#include "base/error.hpp"
#include "vision/metadata/description.hpp"

namespace falconet::vision {
namespace {

/// Moves the quoted string at the start of `literal` to `json`.
void convert_string(std::string_view& literal, std::string& json) {
  const char quote = literal.front();
  json += '"';
  size_t at = 1;
  for (; at < literal.size() && literal[at] != quote; ++at) {
    if (literal[at] != '\\') {
      if (literal[at] == '"') json += '\\';
      json += literal[at];
    } else if (++at < literal.size()) {
      json += literal[at] == '\'' ? "'" : literal[at] == 'x' ? "\\u00" : text("\\{}", literal[at]);
    }
  }
  json += '"';
  literal.remove_prefix(std::min(at + 1, literal.size()));
}

/// Rewrites what Python's `repr` gives for dictionaries, lists, tuples, strings and numbers. JSON
/// passes through unchanged, and anything else is left for the parser to refuse.
std::string python_to_json(std::string_view literal) {
  const auto is_in_word = [](unsigned char letter) { return std::isalnum(letter) != 0; };
  std::string json;
  while (!literal.empty()) {
    const char first = literal.front();
    if (first == '\'' || first == '"') {
      convert_string(literal, json);
      continue;
    }
    const size_t length = std::ranges::find_if_not(literal, is_in_word) - literal.begin();
    const std::string_view word = literal.substr(0, std::max<size_t>(length, 1));
    literal.remove_prefix(word.size());
    if (length > 0 && literal.starts_with(':')) {
      json += text("\"{}\"", word);
    } else if (word != "," || !literal.starts_with(')')) {
      static const std::map<std::string_view, std::string_view> spellings{
          {"True", "true"}, {"False", "false"}, {"None", "null"}, {"(", "["}, {")", "]"}};
      json += spellings.contains(word) ? spellings.at(word) : word;
    }
  }
  return json;
}

void read_ultralytics_task(const SettingsField& root, Description& description) {
  static const std::map<std::string, Task> tasks{{"classify", Task::classes},
                                                 {"detect", Task::objects},
                                                 {"segment", Task::masks},
                                                 {"pose", Task::keypoints},
                                                 {"semantic", Task::segments}};
  const std::string task = root["task"].string();
  if (!tasks.contains(task)) {
    description.other_task = task;
    return;
  }
  description.task = tasks.at(task);
  if (description.task == Task::classes || description.task == Task::segments) return;
  if (root["head"].string() == "RTDETRDecoder") {
    description.head = Head::rtdetr;
  } else if (root["end2end"].flag(false) || root["args"]["nms"].flag(false)) {
    description.head = Head::end_to_end;
  }
}

}  // namespace

void read_ultralytics(std::string_view dictionary, Description& description) {
  require(dictionary.size() <= max_settings_bytes, "the model's metadata is over {} bytes long",
          max_settings_bytes);
  const auto root = SettingsField::parse("the model's metadata", python_to_json(dictionary));
  description.is_from_ultralytics = true;
  description.labels = labels_in(root["names"], "the model's metadata");
  read_ultralytics_task(root, description);
  if (const std::vector<SettingsField> shape = root["kpt_shape"].items(); !shape.empty()) {
    root["kpt_shape"].expect(shape.size() == 2 && shape[0].number() > 0 &&
                                 (shape[1].number() == 2 || shape[1].number() == 3),
                             "a number of keypoints, and then 2 or 3");
    description.keypoints = shape[0].number();
    description.keypoint_fields = shape[1].number();
  }
  if (const std::vector<SettingsField> size = root["imgsz"].items(); !size.empty()) {
    description.sizing.height = size.front().number();
    description.sizing.width = size.back().number();
  }
  description.mean = {0};
  description.deviation = {255};
  if (description.task == Task::classes) {
    description.fit = Fit::crop;
    description.filter = Filter::bilinear;
    description.sizing.rounds_crop = true;
  } else {
    // The fit is left to the head, since older exports don't say whether that is RT-DETR's.
    description.filter = Filter::linear;
    description.sizing.stride = root["stride"].number();
  }
}

}  // namespace falconet::vision
