// Gathers a model's metadata from its sources. What is in the model's own file overrides the files
// beside it.

#include "vision/metadata/description.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"
#include "formats/packed_files.hpp"
#include "platform/parse_real.hpp"
#include "platform/paths.hpp"
#include "runtime/model.hpp"

namespace falconet::vision {
namespace {

using Metadata = std::map<std::string, std::string>;

constexpr size_t max_label_bytes = 64 << 20;
constexpr size_t max_described_classes = 1 << 20;

/// Parses numbers that are parted by commas or spaces, perhaps within brackets.
std::vector<double> numbers_under(const Metadata& metadata, const std::string& key) {
  constexpr std::string_view separators = " \t\r\n,;:|\"'[]()";
  std::vector<double> numbers;
  if (!metadata.contains(key)) return numbers;
  const std::string_view list = metadata.at(key);
  for (size_t start = 0, end = 0; (start = list.find_first_not_of(separators, end)) != list.npos;) {
    end = std::min(list.find_first_of(separators, start), list.size());
    const char* first = list.data() + start + (list[start] == '+' ? 1 : 0);
    const auto parsed = platform::parse_real(first, list.data() + end, numbers.emplace_back());
    require(parsed.ec == std::errc() && parsed.ptr == list.data() + end,
            "'{}' in the model's {} isn't a number",
            list.substr(start, std::min<size_t>(end - start, 30)), key);
  }
  return numbers;
}

/// In an ONNX file, each of ultralytics' entries is a property that holds a Python literal, or for
/// a string, the bare text.
void read_ultralytics_properties(const Metadata& metadata, Description& description) {
  if (!metadata.contains("names") || !metadata.contains("stride")) return;
  std::string dictionary;
  for (const char* key : {"names", "stride", "imgsz", "kpt_shape", "args", "end2end"}) {
    if (metadata.contains(key)) dictionary += text("'{}': {}, ", key, metadata.at(key));
  }
  for (const char* key : {"task", "head"}) {
    if (metadata.contains(key)) dictionary += text("'{}': '{}', ", key, metadata.at(key));
  }
  read_ultralytics(text("{{{}}}", dictionary.substr(0, dictionary.size() - 2)), description);
}

/// Ultralytics and YOLOv5 have packed their metadata under several names, but always first.
void read_packed_ultralytics(const PackedFiles& files, Description& description) {
  const PackedFiles::Entry* entry = files.find("metadata.json");
  if (entry == nullptr && !files.entries().empty()) entry = &files.entries().front();
  if (entry == nullptr || entry->size > max_settings_bytes) return;
  const std::string contents = entry->read(max_settings_bytes);
  const auto mentions = [&](const char* key) { return contents.find(key) != contents.npos; };
  if (!contents.starts_with('{') || !mentions("names") || !mentions("stride")) return;
  read_ultralytics(contents, description);
}

void read_packed_files(const Model& model, const Metadata& metadata, Description& description) {
  const BorrowedFiles borrowed = model.borrow_files();
  const auto own = borrowed.contents.find("");
  if (own == borrowed.contents.end()) return;
  const PackedFiles files({reinterpret_cast<const char*>(own->second.data()), own->second.size()});
  read_packed_ultralytics(files, description);
  // Labels that `Model::save` has added are newer than the exporter's.
  if (!metadata.contains("labels_file")) return;
  const std::string& name = metadata.at("labels_file");
  const PackedFiles::Entry* entry = files.find(name);
  require(entry != nullptr, "the model's label file, {}, isn't in an archive at its end", name);
  description.labels = Labels(text("the model's {}", name), entry->read(max_label_bytes));
}

void read_labels_property(const Metadata& metadata, Description& description) {
  if (!metadata.contains("labels")) return;
  description.labels = Labels::literal("the model's metadata", metadata.at("labels"));
}

void read_normalisation(const Metadata& metadata, Description& description) {
  if (!metadata.contains("mean") && !metadata.contains("std")) return;
  description.mean = numbers_under(metadata, "mean");
  description.deviation = numbers_under(metadata, "std");
}

void read_detection_classes(const Metadata& metadata, Description& description) {
  const std::vector<double> classes = numbers_under(metadata, "detection_classes");
  if (classes.size() != 1 || !(classes[0] >= 1 && classes[0] <= INT32_MAX)) return;
  description.detection_classes = static_cast<size_t>(classes[0]);
  description.task = Task::objects;
  description.head = Head::ssd;
}

/// Many repositories keep their settings at the top, and their models in a subfolder.
std::optional<std::string> read_beside(const std::filesystem::path& folder, const char* name) {
  if (folder.empty()) return std::nullopt;
  std::optional<std::string> contents = read_settings_file(folder / name);
  if (contents || (folder / "").parent_path().filename() != "onnx") return contents;
  return read_settings_file(folder / ".." / name);
}

}  // namespace

std::optional<Labels> labels_in(const SettingsField& names, std::string origin) {
  const std::vector<SettingsField> items = names.items();
  if (items.empty()) return std::nullopt;
  const auto keys = names.is_object() ? names.keys() : std::vector<std::string>();
  std::vector<std::string> list;
  for (size_t i = 0; i < items.size(); ++i) {
    size_t number = i;
    if (names.is_object()) {
      const char* end = keys[i].data() + keys[i].size();
      const auto parsed = std::from_chars(keys[i].data(), end, number);
      names.expect(parsed.ec == std::errc() && parsed.ptr == end && number < max_described_classes,
                   "names under the numbers of their classes");
    }
    list.resize(std::max(list.size(), number + 1));
    list[number] = items[i].string();
  }
  return Labels(std::move(list), std::move(origin));
}

Description describe(const Model& model, const std::filesystem::path& folder) {
  if (std::error_code ignored; !folder.empty() && !std::filesystem::is_directory(folder, ignored))
    fail(Error::Kind::io, "there is no folder '{}' to read config.json from", to_utf8(folder));
  Description description;
  // A source is taken whole or not at all.
  const auto attempt = [&](const auto& read) {
    try {
      Description changed = description;
      read(changed);
      description = std::move(changed);
    } catch (const Error& error) {
      description.faults.push_back(text("{}. It is left unused", error.what()));
    }
  };
  Metadata metadata;
  attempt([&](Description&) { metadata = model.metadata(); });
  if (model.impl()->source.format == "tflite") {
    attempt([&](Description& it) { read_packed_files(model, metadata, it); });
  }
  for (const auto read : {read_ultralytics_properties, read_labels_property, read_normalisation,
                          read_detection_classes}) {
    attempt([&](Description& it) { read(metadata, it); });
  }
  // Such a model is complete, so any files beside it are another model's.
  if (description.is_from_ultralytics || description.detection_classes > 0) return description;

  const Description own = description;
  attempt([&](Description& it) {
    if (const auto contents = read_beside(folder, "config.json")) read_model_config(*contents, it);
  });
  attempt([&](Description& it) {
    const auto contents = read_beside(folder, "preprocessor_config.json");
    if (contents) read_preprocessor_config(*contents, it);
  });
  if (own.labels) {
    description.labels = own.labels;
    description.other_task.clear();
  }
  if (!own.mean.empty() || !own.deviation.empty()) {
    description.mean = own.mean;
    description.deviation = own.deviation;
  }
  return description;
}

std::optional<Labels> labels_of(const Model& model, const Options& options) {
  Description description = describe(model, options.folder);
  if (options.session.log) std::ranges::for_each(description.faults, options.session.log);
  return std::move(description.labels);
}

}  // namespace falconet::vision
