#pragma once

// What a model's metadata, and the files beside it, say about its input and its outputs.

#include "base/settings_file.hpp"
#include "falconet/vision.hpp"
#include "vision/geometry.hpp"

namespace falconet::vision {

/// Each member is empty or 0 unless the model states it.
struct Description {
  std::optional<Labels> labels;
  std::optional<Task> task;
  std::optional<Head> head;
  /// The name of a task whose outputs Falconet can't read, such as oriented boxes.
  std::string other_task;
  /// The number of classes of a TFLite_Detection_PostProcess operator.
  size_t detection_classes = 0;
  /// The number of keypoints of an object, and whether each has two numbers or three.
  size_t keypoints = 0;
  size_t keypoint_fields = 0;
  bool is_from_ultralytics = false;

  std::vector<double> mean;
  std::vector<double> deviation;
  bool bgr = false;
  std::optional<Fit> fit;
  std::optional<Filter> filter;
  Sizing sizing;

  /// Why a part of the metadata couldn't be read. That part is left unused.
  std::vector<std::string> faults;
};

/// `folder` may be empty. This doesn't throw for bad metadata, since the model can run without it.
Description describe(const Model& model, const std::filesystem::path& folder);

// The readers of each convention, which throw Error for what is damaged.

/// `dictionary` is ultralytics' or YOLOv5's metadata, as JSON or as a Python literal.
void read_ultralytics(std::string_view dictionary, Description& description);
/// These take the contents of Hugging Face's config.json and preprocessor_config.json.
void read_model_config(const std::string& contents, Description& description);
void read_preprocessor_config(const std::string& contents, Description& description);

/// Reads a list of names, or an object whose keys are the classes' numbers.
std::optional<Labels> labels_in(const SettingsField& names, std::string origin);

}  // namespace falconet::vision
