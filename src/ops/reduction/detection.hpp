#pragma once

// Turns an SSD's raw predictions into detections, as TensorFlow Lite's TFLite_Detection_PostProcess
// does.

#include "falconet/layers.hpp"
#include "ir/graph.hpp"

namespace falconet::ops {

/// Decodes the boxes [1, n, 4 or more] against the anchors [n, 4], both as (y, x, height, width),
/// and suppresses overlaps by the scores [1, n, classes]. Each operand is float or quantised.
///
/// Gives float32 boxes [1, k, 4] as (top, left, bottom, right), classes [1, k] and scores [1, k],
/// best first and followed by zeros, and the count [1] of the boxes. k is `max_detections` times
/// `classes_per_detection`.
Values detection_post_process(Value boxes, Value scores, Value anchors,
                              const DetectionOptions& options);

/// A number just below `threshold`, so that `score > result` means `score >= threshold`. It is
/// never a denormal, which a kernel may read as zero.
float just_below(float threshold);

}  // namespace falconet::ops
