// Non-maximum suppression, and the post-processing of SSD detectors.

#include "ops/reduction/detection.hpp"

#include <array>

#include "formats/tflite/operator.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduction/selection.hpp"

namespace falconet::tflite {
namespace {

/// The inputs are the boxes, the scores, max_output_size, iou_threshold and score_threshold. The
/// results are the chosen indices and their scores, both padded with zeros, and their count. A
/// positive `sigma` gives soft NMS.
Values suppress(const Inputs& in, float sigma) {
  const Value boxes = real_values(in[0]);
  const Value scores = real_values(in[1]);
  require_rank(boxes, 2, "boxes");
  require_rank(scores, 1, "scores");
  require(sigma >= 0, "its sigma is {}, but can't be negative", sigma);
  auto op = std::make_shared<ops::NonMaxSuppression>();
  op->limit = in[2].integer();
  // An overlap that equals the threshold suppresses too.
  op->iou_threshold = ops::just_below(static_cast<float>(in[3].real()));
  op->score_threshold = static_cast<float>(in[4].real());
  op->sigma = sigma;
  Values chosen =
      in.graph().add(std::move(op), {ops::unsqueeze(boxes, {0}), ops::unsqueeze(scores, {0, 1})});
  for (Value& part : chosen) part = ops::squeeze(part, {0, 1});
  return chosen;
}

Results translate_non_max_suppression_v4(const Inputs& in) {
  const Values chosen = suppress(in, 0);
  return Values{chosen[0], chosen[2]};
}

Results translate_non_max_suppression_v5(const Inputs& in) {
  return suppress(in, static_cast<float>(in[5].real()));
}

/// The inputs are the box encodings, the class scores and the anchors.
LayerTranslation parse_tflite_detection_post_process(const Layer& layer) {
  const NamedOptions& named = layer.named_options();
  DetectionOptions options{
      .classes = named.integer("num_classes"),
      .max_detections = named.integer("max_detections"),
      .score_threshold = named.real("nms_score_threshold"),
      .iou_threshold = named.real("nms_iou_threshold"),
      .scales = {named.real("y_scale"), named.real("x_scale"), named.real("h_scale"),
                 named.real("w_scale")},
      .classes_per_detection = named.integer("max_classes_per_detection"),
  };
  if (named.integer("use_regular_nms") != 0) {
    constexpr int usual = 100;
    options.detections_per_class = named.integer("detections_per_class", usual);
    require(options.detections_per_class > 0, "its detections_per_class is {}, but must be above 0",
            options.detections_per_class);
  } else {
    named.ignore({"detections_per_class"});  // The fast method doesn't go class by class.
  }
  return [options](const Inputs& in) -> Results {
    return ops::detection_post_process(in[0], in[1], in[2], options);
  };
}

constexpr auto detection_entries = std::to_array<OperatorEntry>({
    {120, "NON_MAX_SUPPRESSION_V4", no_options<translate_non_max_suppression_v4>},
    {121, "NON_MAX_SUPPRESSION_V5", no_options<translate_non_max_suppression_v5>},
    {custom_code, "TFLite_Detection_PostProcess", parse_tflite_detection_post_process},
});

}  // namespace

std::span<const OperatorEntry> detection_operators() { return detection_entries; }

}  // namespace falconet::tflite
