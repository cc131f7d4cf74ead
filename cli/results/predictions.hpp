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

struct OutputTensor {
  TensorInfo info;
  Tensor tensor;

  std::vector<double> values() const { return real_values(tensor, info.quantisation); }
};

struct Prediction {
  size_t class_id = 0;
  /// Empty for a class without a name.
  std::string label;
  /// In a segmentation, the class's share of the pixels.
  double score = 0;
  /// An object's left, top, right and bottom, as fractions of the picture.
  std::array<double, 4> box{};
  /// Its index in the batch, if the batch has more than one item.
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
  /// Sorted by descending score, within each item of the batch.
  std::vector<Prediction> list;
  ClassMap map;
};

/// The result of one run. It has a geometry only if an input was a picture, and predictions only if
/// the outputs were recognised.
struct RunResult {
  std::vector<OutputTensor> outputs;
  std::optional<ImageGeometry> geometry;
  std::optional<Predictions> predictions;
};

// Each of these returns nothing if it finds no outputs of its kind, or if the labels don't suit
// them.

/// The five best classes of the first output that has a score for each label.
std::optional<Predictions> find_classes(std::span<const OutputTensor> outputs,
                                        const Labels& labels);

/// Reads the outputs of TFLite's detection post-processing, in whatever order the model has them.
std::optional<Predictions> find_objects(std::span<const OutputTensor> outputs, size_t classes,
                                        const std::optional<Labels>& labels, double threshold);

/// Reads the first output that has the aspect ratio of the input image. An output of class indices
/// is clearly a segmentation. One of scores is taken for a segmentation only if there are labels,
/// or if `is_expected` is set.
std::optional<Predictions> find_segments(std::span<const OutputTensor> outputs,
                                         const ImageLayout& input_layout,
                                         const std::optional<Labels>& labels, double threshold,
                                         bool is_expected);

}  // namespace falconet::cli
