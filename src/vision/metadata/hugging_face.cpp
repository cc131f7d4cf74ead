// The settings that `transformers` and `timm` save beside a model.

#include <algorithm>

#include "base/error.hpp"
#include "vision/metadata/description.hpp"

namespace falconet::vision {
namespace {

/// These detectors have a softmax over their classes and "no object". The others in `transformers`
/// have a sigmoid for each class.
constexpr std::array<std::string_view, 3> softmax_detectors{"detr", "yolos", "table-transformer"};

/// Each number of the field times `scale`.
std::vector<double> scaled_numbers(const SettingsField& field, double scale) {
  std::vector<double> numbers;
  for (const SettingsField& item : field.items()) numbers.push_back(item.real() * scale);
  return numbers;
}

void set_crop_fraction(const SettingsField& field, double fraction, Description& description) {
  field.expect(fraction > 0.01 && fraction <= 1, "such that the crop lies within the picture");
  description.fit = Fit::crop;
  description.sizing.crop_fraction = fraction;
}

void read_architecture(const SettingsField& config, Description& description) {
  const std::vector<SettingsField> architectures = config["architectures"].items();
  const std::string name = architectures.empty() ? "" : architectures.front().string();
  const size_t separator = name.rfind("For");
  if (separator == std::string::npos) return;
  const std::string task = name.substr(separator + 3);
  if (task.starts_with("ImageClassification")) {
    description.task = Task::classes;
  } else if (task == "SemanticSegmentation") {
    description.task = Task::segments;
  } else if (task == "ImageSuperResolution") {
    description.task = Task::picture;
  } else if (task == "ObjectDetection") {
    description.task = Task::objects;
    const bool has_softmax =
        std::ranges::count(softmax_detectors, config["model_type"].string()) > 0;
    description.head = has_softmax ? Head::detr : Head::rtdetr;
  } else {
    description.other_task = name;
  }
}

void read_timm(const SettingsField& config, Description& description) {
  const SettingsField pretrained = config["pretrained_cfg"];
  description.labels = labels_in(config["label_names"], "config.json");
  if (config["num_classes"].number() > 0) description.task = Task::classes;
  description.mean = scaled_numbers(pretrained["mean"], 255);
  description.deviation = scaled_numbers(pretrained["std"], 255);
  const bool is_bilinear = pretrained["interpolation"].string() == "bilinear";
  description.filter = is_bilinear ? Filter::bilinear : Filter::bicubic;
  set_crop_fraction(pretrained["crop_pct"], pretrained["crop_pct"].real(0.875), description);
  description.sizing.rounds_crop = true;
  description.sizing.stretches_before_crop = pretrained["crop_mode"].string() == "squash";
  if (const std::vector<SettingsField> size = pretrained["input_size"].items(); size.size() == 3) {
    description.sizing.height = size[1].number();
    description.sizing.width = size[2].number();
  }
}

void read_scaling(const SettingsField& config, Description& description) {
  const SettingsField factor = config["rescale_factor"];
  const double scale = config["do_rescale"].flag(true) ? factor.real(1.0 / 255) : 1;
  factor.expect(scale > 0, "positive");
  description.mean = {0};
  description.deviation = {1 / scale};
  if (!config["do_normalize"].flag(true) || !config["image_std"]) return;
  description.mean = scaled_numbers(config["image_mean"], 1 / scale);
  description.deviation = scaled_numbers(config["image_std"], 1 / scale);
}

/// Older files give a size as one number, which is the shortest edge if the picture is then cropped
/// or has a longest edge, and otherwise a square's side.
void read_sizing(const SettingsField& config, Description& description) {
  Sizing& sizing = description.sizing;
  const SettingsField size = config["size"], crop = config["crop_size"];
  const auto side = [](const SettingsField& field, const char* key) {
    return (field.is_object() ? field[key] : field).number();
  };
  const int64_t shortest = side(size, "shortest_edge");
  const int64_t longest = (size.is_object() ? size["longest_edge"] : config["max_size"]).number();
  // ConvNeXt's processor doesn't crop for larger sizes than this.
  constexpr int64_t largest_cropped = 383;
  description.fit = Fit::stretch;
  if (config["do_center_crop"].flag(false) && crop) {
    sizing.height = side(crop, "height");
    sizing.width = side(crop, "width");
    sizing.stretches_before_crop = shortest == 0;
    const auto resized = static_cast<double>(shortest > 0 ? shortest : side(size, "width"));
    set_crop_fraction(crop, static_cast<double>(sizing.width) / resized, description);
  } else if (config["crop_pct"] && shortest > 0) {
    sizing.height = sizing.width = shortest;
    if (shortest <= largest_cropped)
      set_crop_fraction(config["crop_pct"], config["crop_pct"].real(), description);
  } else if (shortest > 0 && (size.is_object() || longest > 0)) {
    sizing.shortest_edge = shortest;
    sizing.longest_edge = longest;
  } else {
    sizing.height = side(size, "height");
    sizing.width = side(size, "width");
  }
}

}  // namespace

void read_model_config(const std::string& contents, Description& description) {
  const auto config = SettingsField::parse("config.json", contents);
  if (config["pretrained_cfg"]) return read_timm(config, description);
  description.labels = labels_in(config["id2label"], "config.json");
  read_architecture(config, description);
}

void read_preprocessor_config(const std::string& contents, Description& description) {
  const auto config = SettingsField::parse("preprocessor_config.json", contents);
  // Speech models have a file of this name too.
  if (!config["size"] && !config["image_mean"] && !config["do_rescale"]) return;
  read_scaling(config, description);
  description.bgr = config["do_flip_channel_order"].flag(false);
  // These are Pillow's numbers for its filters.
  constexpr int bilinear = 2;
  const bool is_bilinear = !config["resample"] || config["resample"].number() == bilinear;
  description.filter = is_bilinear ? Filter::bilinear : Filter::bicubic;
  if (config["do_resize"].flag(true)) read_sizing(config, description);
}

}  // namespace falconet::vision
