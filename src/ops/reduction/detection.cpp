#include "ops/reduction/detection.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/quantise.hpp"
#include "ops/movement/generate.hpp"
#include "ops/movement/indexing.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/reduction.hpp"
#include "ops/reduction/selection.hpp"

namespace falconet::ops {
namespace {

Value as_floats(Value x) { return cast(dequantise(x), DType::float32); }

/// Which of `length` positions, along a new last axis, come before `count`.
Value is_before(Value count, int64_t length) {
  return map(Scalar::less, {iota(count.graph(), length, DType::int64), unsqueeze(count, {-1})});
}

void check_operands(Value boxes, Value scores, Value anchors, const DetectionOptions& options) {
  require(boxes.rank() == 3 && boxes.dim(0) == 1 && boxes.dim(1) > 0 && boxes.dim(2) >= 4,
          "the boxes must be [1, n, 4] with n above 0, but are {}", boxes.type());
  const SymInt count = boxes.dim(1);
  require(anchors.shape() == SymShape{count, 4}, "the anchors must be [{}, 4], but are {}", count,
          anchors.type());
  require(scores.rank() == 3 && scores.dim(0) == 1 && scores.dim(1) == count &&
              options.classes > 0 &&
              (scores.dim(2) == options.classes || scores.dim(2) - 1 == options.classes),
          "the scores must be [1, {}, {}], with one more for a background class, but are {}", count,
          options.classes, scores.type());
  require(options.max_detections >= 0 && options.classes_per_detection > 0 &&
              options.detections_per_class >= 0,
          "it can't give {} detections, {} for each class, of {} classes each",
          options.max_detections, options.detections_per_class, options.classes_per_detection);
  require(options.iou_threshold > 0 && options.iou_threshold <= 1,
          "the threshold on overlap is {}, but must be above 0 and at most 1",
          options.iou_threshold);
  require(options.scales.size() == 4 &&
              std::ranges::all_of(options.scales, [](float scale) { return scale > 0; }),
          "it needs four positive scales, for y, x, height and width");
}

/// Decodes the boxes into corners [n, 4]. It works on the transpose, [4, n], whose long rows
/// vectorise.
Value decode(Value boxes, Value anchors, const std::vector<float>& scales) {
  const Value divisors =
      boxes.graph().reals({scales.begin(), scales.end()}, {DType::float32, {4, 1}});
  const Values encoded = split(transpose(slice(boxes, 1, {0, 4}), {1, 0}), 0, {2, 2});
  const Values anchor = split(transpose(as_floats(anchors), {1, 0}), 0, {2, 2});
  const Values divisor = split(divisors, 0, {2, 2});
  const Value centres = as_floats(encoded[0]) / divisor[0] * anchor[1] + anchor[0];
  const Value half_sizes =
      map(Scalar::exp, {as_floats(encoded[1]) / divisor[1]}) * (anchor[1] * 0.5);
  return transpose(concat({centres - half_sizes, centres + half_sizes}, 0), {1, 0});
}

/// Runs non-maximum suppression for each row of the scores [lists, n]. Returns the chosen positions
/// and scores [lists, limit], and their counts [lists].
Values suppress(Value corners, Value scores, int64_t limit, const DetectionOptions& options) {
  auto op = std::make_shared<NonMaxSuppression>();
  op->limit = std::min<SymInt>(limit, corners.dim(0));
  op->iou_threshold = options.iou_threshold;
  op->score_threshold = just_below(options.score_threshold);
  Values chosen = corners.graph().add(std::move(op),
                                      {unsqueeze(corners, {0}), unsqueeze(as_floats(scores), {0})});
  for (Value& part : chosen) part = squeeze(part, {0});
  return chosen;
}

/// k detections, of which only the first `count` are valid.
struct Detections {
  Value anchors;  ///< [k]
  Value classes;  ///< [k, classes per detection]
  Value scores;   ///< [k, classes per detection]
  Value count;
};

/// TFLite's fast NMS. Each box competes once, with its best class's score, and only the chosen
/// boxes then have their top classes found.
Detections by_best_class(Value corners, Value scores, const DetectionOptions& options) {
  const Value best = reduce(Reduction::max, scores, {1}, false);
  const Values chosen = suppress(corners, unsqueeze(best, {0}), options.max_detections, options);
  const Value anchors = squeeze(chosen[0], {0});
  const Values top = top_k(gather(scores, anchors, 0),
                           std::min(options.classes_per_detection, options.classes), 1);
  return {anchors, top[1], as_floats(top[0]), squeeze(chosen[2], {0})};
}

/// TFLite's regular NMS. Each class is suppressed separately, and the best of all classes are kept.
Detections class_by_class(Value corners, Value scores, const DetectionOptions& options) {
  const int64_t limit = std::min(options.detections_per_class, options.max_detections);
  const Values chosen = suppress(corners, transpose(scores, {1, 0}), limit, options);
  const SymInt each = chosen[0].dim(1);
  const int64_t total = chosen[0].size();
  const Value ranked =
      select(is_before(chosen[2], each), chosen[1], scalar_like(chosen[1], -HUGE_VAL));
  const Values top = top_k(reshape(ranked, {total}), std::min(options.max_detections, total), 0);
  const Value count = reduce(Reduction::sum, chosen[2], {0}, false);
  return {gather(reshape(chosen[0], {total}), top[1], 0),
          unsqueeze(top[1] / static_cast<double>(each), {1}), unsqueeze(top[0], {1}),
          map(Scalar::min, {count, scalar_like(count, static_cast<double>(top[0].size()))})};
}

}  // namespace

Values detection_post_process(Value boxes, Value scores, Value anchors,
                              const DetectionOptions& options) {
  check_operands(boxes, scores, anchors, options);
  const Value corners = decode(squeeze(boxes, {0}), anchors, options.scales);
  scores = slice(squeeze(scores, {0}), 1, {scores.dim(2) - options.classes, options.classes});
  if (scores.type().is_per_axis()) scores = dequantise(scores);
  const bool each_class = options.detections_per_class > 0;
  const Detections found = (each_class ? class_by_class : by_best_class)(corners, scores, options);

  const int64_t rows = found.anchors.size();
  const SymInt columns = found.classes.dim(1);
  const int64_t all_columns = each_class ? 1 : options.classes_per_detection;
  const int64_t all = checked_mul(options.max_detections, options.classes_per_detection);
  const Value is_found = reshape(is_before(found.count, rows), {rows, 1, 1});
  // From [rows, columns, width] to [1, all, width].
  const auto padded = [&](Value x) {
    x = select(is_found, x, scalar_like(x, 0));
    x = reshape(pad(x, {0, 0, 0}, {0, all_columns - columns, 0}),
                {1, rows * all_columns, x.dim(2)});
    return pad(x, {0, 0, 0}, {0, all - x.dim(1), 0});
  };
  const Value chosen = unsqueeze(gather(corners, found.anchors, 0), {1});
  return {padded(broadcast(chosen, {rows, columns, 4})),
          squeeze(padded(unsqueeze(as_floats(found.classes), {2})), {2}),
          squeeze(padded(unsqueeze(found.scores, {2})), {2}), reshape(as_floats(found.count), {1})};
}

float just_below(float threshold) {
  return std::min(std::nextafter(threshold, -INFINITY),
                  threshold - std::numeric_limits<float>::min());
}

}  // namespace falconet::ops
