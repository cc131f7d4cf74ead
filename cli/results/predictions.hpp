#pragma once

// What a model's outputs mean to a person: classes, objects or a segmentation.

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "elements.hpp"
#include "files/labels.hpp"
#include "image_input.hpp"

namespace falconet::cli {

struct Output {
  TensorInfo info;
  Tensor tensor;

  std::vector<double> values() const { return real_values(tensor, info.quantisation); }
};

struct Prediction {
  size_t number = 0;
  /// Empty for a class without a name.
  std::string label;
  /// In a segmentation, the class's share of the pixels.
  double score = 0;
  /// An object's left, top, right and bottom, as fractions of the picture.
  std::array<double, 4> box{};
  /// Which of a batch it belongs to, if there are several.
  std::optional<size_t> item;
};

/// The class of each pixel, at the model's resolution.
struct ClassMap {
  size_t width = 0;
  size_t height = 0;
  std::vector<uint32_t> classes;
};

struct Predictions {
  enum class Kind { classes, objects, segments };

  Kind kind = Kind::classes;
  /// Best first, within each item.
  std::vector<Prediction> list;
  ClassMap map;
};

/// One run. Outputs that mean nothing known have no predictions, and only a picture has a framing.
struct Result {
  std::vector<Output> outputs;
  std::optional<Framing> framing;
  std::optional<Predictions> predictions;
};

// Each gives nothing unless it finds outputs of its kind, and any labels suit them.

/// The five best classes of the first output that has a score for each label.
std::optional<Predictions> find_classes(std::span<const Output> outputs, const Labels& labels);

/// From the outputs of TFLite's detection post-processing, in whatever order the model has them.
std::optional<Predictions> find_objects(std::span<const Output> outputs, size_t classes,
                                        const std::optional<Labels>& labels, double threshold);

/// From the first output with the proportions of the `fed` picture. Class numbers are plainly a
/// segmentation, but scores are taken for one only with labels, or if one `is_expected`.
std::optional<Predictions> find_segments(std::span<const Output> outputs, const ImageLayout& fed,
                                         const std::optional<Labels>& labels, double threshold,
                                         bool is_expected);

}  // namespace falconet::cli
