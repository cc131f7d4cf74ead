#pragma once

// Tells which detector a model is, and where its outputs keep what, from its metadata and shapes.

#include "vision/metadata/description.hpp"

namespace falconet::vision {

/// What is known of a model before any values are read. An extent may be open, and is then -1.
struct HeadEvidence {
  const Options& options;
  const Description& description;
  const std::optional<Labels>& labels;
  ImageShape input;
  std::vector<TensorInfo> outputs;
};

/// A detector has a row for each candidate object. YOLO keeps all fields of its rows in one table:
/// the box, the scores, and then any keypoints or mask coefficients. Others have an output for
/// each kind of field.
struct HeadLayout {
  Head head = Head::yolov8;
  Task task = Task::objects;
  int64_t rows = 0;
  /// 0 if the outputs don't show it.
  int64_t classes = 0;

  /// Indices of outputs. A table has only `boxes`.
  size_t boxes = 0;
  std::optional<size_t> scores, class_ids, keypoint_list;

  /// For a table: its fields, the first of those after the scores, and whether each field is
  /// contiguous, rather than each row.
  int64_t fields = 0;
  int64_t first_extra = 0;
  bool is_field_major = false;

  int64_t keypoints = 0;
  int64_t keypoint_fields = 3;
  /// YOLO's prototypes, or torchvision's mask for each row.
  std::optional<size_t> masks;
  ImageShape mask_shape;

  /// Whether only the shapes point to this head, so that the values must bear it out.
  bool is_inferred = false;
};

/// Both are empty if the model doesn't look like a detector.
struct Recognition {
  std::optional<HeadLayout> layout;
  std::string doubt;
};

Recognition recognise_head(const HeadEvidence& evidence);

}  // namespace falconet::vision
