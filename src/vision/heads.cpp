#include "vision/heads.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "base/sizes.hpp"
#include "vision/messages.hpp"

namespace falconet::vision {
namespace {

constexpr int64_t coco_keypoints = 17;

bool holds_reals(const TensorInfo& output) { return is_float(output.dtype) || output.quantisation; }

/// Whether a YOLO has this many cells in the grids of all its levels, at any of the usual strides.
bool is_grid_size(int64_t cells, const ImageShape& input) {
  if (input.height <= 0 || input.width <= 0) return false;
  constexpr std::array<std::array<int64_t, 2>, 4> stride_ranges{
      {{8, 32}, {4, 32}, {8, 64}, {16, 32}}};
  return std::ranges::any_of(stride_ranges, [&](const auto& range) {
    int64_t sum = 0;
    for (int64_t stride = range[0]; stride <= range[1]; stride *= 2)
      sum += ceil_div(input.height, stride) * ceil_div(input.width, stride);
    return sum == cells;
  });
}

class HeadRecogniser {
 public:
  explicit HeadRecogniser(const HeadEvidence& evidence)
      : evidence_(evidence),
        head_(evidence.options.head ? evidence.options.head : evidence.description.head),
        task_(evidence.options.task ? evidence.options.task : evidence.description.task) {}

  Recognition run() {
    if (task_ == Task::classes || task_ == Task::segments || task_ == Task::picture) return {};
    std::optional<HeadLayout> layout;
    if (may_be(Head::lists)) layout = as_lists();
    if (!layout && may_be(Head::ssd)) layout = as_ssd();
    if (!layout && may_be(Head::movenet)) layout = as_movenet();
    if (!layout && (may_be(Head::detr) || may_be(Head::rtdetr))) layout = as_queries();
    if (!layout && doubt_.empty()) layout = as_table();
    if (!layout) return {.doubt = doubt_};
    layout->is_inferred = !head_ && !evidence_.description.is_from_ultralytics;
    if (evidence_.options.task == Task::objects) layout->task = Task::objects;
    if (evidence_.options.task.value_or(layout->task) != layout->task) return {};
    return {layout};
  }

 private:
  bool may_be(Head head) const { return head_.value_or(head) == head; }
  const Shape& shape(size_t output) const { return *evidence_.outputs[output].shape; }
  std::string head_option() const { return option_name(evidence_.options, "head"); }

  bool labels_suit(int64_t classes) const {
    return evidence_.labels && classes > 0 && evidence_.labels->for_classes(classes);
  }

  template <class Predicate>
  std::vector<size_t> outputs_where(const Predicate& holds) const {
    std::vector<size_t> found;
    for (size_t i = 0; i < evidence_.outputs.size(); ++i) {
      if (evidence_.outputs[i].shape && holds(evidence_.outputs[i], shape(i))) found.push_back(i);
    }
    return found;
  }

  /// The outputs that are [rows, 4] or [batch, rows, 4].
  std::vector<size_t> box_outputs() const {
    return outputs_where([](const TensorInfo& output, const Shape& it) {
      return holds_reals(output) && (it.size() == 2 || it.size() == 3) && it.back() == 4;
    });
  }

  /// The outputs with one number for each box.
  std::vector<size_t> lists_beside(size_t boxes) const {
    const Shape wanted(shape(boxes).begin(), shape(boxes).end() - 1);
    return outputs_where(
        [&](const TensorInfo& /*output*/, const Shape& it) { return it == wanted; });
  }

  /// torchvision's detectors and RT-DETR's own export: boxes, scores, and classes as integers.
  std::optional<HeadLayout> as_lists() const {
    for (const size_t boxes : box_outputs()) {
      HeadLayout layout{.head = Head::lists, .rows = shape(boxes).end()[-2], .boxes = boxes};
      for (const size_t list : lists_beside(boxes)) {
        auto& role = holds_reals(evidence_.outputs[list]) ? layout.scores : layout.class_ids;
        if (!role) role = list;
      }
      if (!layout.scores || !layout.class_ids) continue;
      add_listed_extras(layout);
      return layout;
    }
    return std::nullopt;
  }

  void add_listed_extras(HeadLayout& layout) const {
    if (shape(layout.boxes).size() != 2) return;
    const auto for_each_row = [&](const TensorInfo& output, const Shape& it) {
      return holds_reals(output) && it.size() > 2 && it[0] == layout.rows;
    };
    for (const size_t output : outputs_where(for_each_row)) {
      const Shape& it = shape(output);
      if (it.size() == 4 && it[1] == 1 && it[2] != 0 && it[3] != 0) {
        layout.task = Task::masks;
        layout.masks = output;
        layout.mask_shape = *ImageShape::of(it, "NCHW");
      } else if (it.size() == 3 && it[2] == 3) {
        layout.task = Task::keypoints;
        layout.keypoint_list = output;
        layout.keypoints = it[1];
      }
    }
  }

  /// TFLite's detection post-processing: boxes, classes, scores and a count, all of them floats.
  std::optional<HeadLayout> as_ssd() const {
    for (const size_t boxes : box_outputs()) {
      const std::vector<size_t> lists = lists_beside(boxes);
      if (shape(boxes).size() != 3 || lists.size() < 2) continue;
      if (!head_ && (lists.size() != 2 || evidence_.outputs.size() != 4)) continue;
      return HeadLayout{.head = Head::ssd,
                        .rows = shape(boxes)[1],
                        .classes = static_cast<int64_t>(evidence_.description.detection_classes),
                        .boxes = boxes,
                        .scores = lists[1],
                        .class_ids = lists[0]};
    }
    return std::nullopt;
  }

  /// One person is [batch, 1, 17, 3]. Several are [batch, 6, 56], with a box and a score each.
  std::optional<HeadLayout> as_movenet() const {
    if (evidence_.outputs.size() != 1 || !evidence_.outputs[0].shape) return std::nullopt;
    const Shape& it = shape(0);
    constexpr int64_t usual_people = 6, fields = 3 * coco_keypoints;
    const bool is_single = it.size() == 4 && it[1] == 1 && it[2] == coco_keypoints && it[3] == 3;
    const bool is_several =
        it.size() == 3 && it[2] == fields + 5 && (head_ || it[1] == usual_people);
    if (!is_single && !is_several) return std::nullopt;
    return HeadLayout{.head = Head::movenet,
                      .task = Task::keypoints,
                      .rows = it[1],
                      .classes = 1,
                      .fields = is_single ? fields : it[2],
                      .keypoints = coco_keypoints};
  }

  /// DETR and its kin in `transformers`: [batch, queries, classes] and [batch, queries, 4].
  std::optional<HeadLayout> as_queries() {
    std::vector<size_t> pair = outputs_where([](const TensorInfo& output, const Shape& it) {
      return it.size() == 3 && (output.name == "logits" || output.name == "pred_boxes");
    });
    if (pair.size() != 2 && evidence_.outputs.size() == 2) {
      pair = outputs_where([](const TensorInfo& output, const Shape& it) {
        return holds_reals(output) && it.size() == 3;
      });
    }
    if (pair.size() != 2) return std::nullopt;
    if (shape(pair[1])[2] != 4 || evidence_.outputs[pair[1]].name == "logits")
      std::swap(pair[0], pair[1]);
    const Shape &logits = shape(pair[0]), &boxes = shape(pair[1]);
    if (boxes[2] != 4 || logits[1] != boxes[1] || logits[0] != boxes[0] || logits[2] == 0)
      return std::nullopt;
    std::optional<Head> head = head_;
    // Anchor-based detectors have the same two shapes, with thousands of rows that aren't decoded.
    constexpr int64_t most_queries = 1000;
    if (!head && boxes[1] > most_queries) return std::nullopt;
    if (!head && labels_suit(logits[2]) != labels_suit(logits[2] - 1))
      head = labels_suit(logits[2]) ? Head::rtdetr : Head::detr;
    if (!head) {
      doubt_ = text(
          "they may be DETR's, whose last class means no object, or RT-DETR's, which has no such "
          "class. Put the model's config.json and preprocessor_config.json beside it, or set {} to "
          "detr or rtdetr",
          head_option());
      return std::nullopt;
    }
    if (head == Head::detr && logits[2] == 1) return std::nullopt;
    return HeadLayout{.head = *head,
                      .rows = boxes[1],
                      .classes = logits[2] - (head == Head::detr ? 1 : 0),
                      .boxes = pair[1],
                      .scores = pair[0]};
  }

  /// Prototypes have the input's aspect ratio. That fits either layout only if all three extents
  /// are equal, and they are then taken to be laid out as the input is.
  std::optional<ImageShape> as_prototypes(const Shape& extents) const {
    const ImageShape& input = evidence_.input;
    for (const bool is_first : {input.is_channels_first(), !input.is_channels_first()}) {
      const ImageShape it = *ImageShape::of(extents, is_first ? "NCHW" : "NHWC");
      if (it.height <= 0 || it.width <= 0 || it.channels <= 0) continue;
      const int64_t stride = ceil_div(input.height, it.height);
      if (stride > 0 && it.width == ceil_div(input.width, stride)) return it;
    }
    return std::nullopt;
  }

  /// The fields after a table's scores, as far as the metadata and the other outputs tell.
  int64_t known_extras(const HeadLayout& layout) const {
    const Description& description = evidence_.description;
    return layout.masks ? layout.mask_shape.channels
                        : static_cast<int64_t>(description.keypoints * description.keypoint_fields);
  }

  /// For a table of [batch, first, second].
  std::optional<Head> head_of_table(int64_t first, int64_t second, int64_t extras) {
    const Description& description = evidence_.description;
    const auto is_grid = [&](int64_t cells) { return is_grid_size(cells, evidence_.input); };
    const auto is_anchored = [&](int64_t rows) { return rows % 3 == 0 && is_grid(rows / 3); };
    const bool has_task = description.is_from_ultralytics && description.task;
    if (is_grid(second)) return Head::yolov8;
    if (!has_task && (is_anchored(first) || is_anchored(second) || description.is_from_ultralytics))
      return Head::yolov5;
    const bool has_class_scores = labels_suit(second - 4 - extras);
    if (is_grid(first)) {
      if (has_class_scores) return Head::yolov8;
      doubt_ = text(
          "they have a row for each cell of a YOLO's grids, but YOLOX, YOLOv6 and YOLOv8 fill "
          "those "
          "differently. Set {} to yolov8, or to yolov5 if decoded boxes are followed by objectness",
          head_option());
      return std::nullopt;
    }
    const bool has_class_ids =
        second == 6 + extras || (extras == 0 && second == 6 + 3 * coco_keypoints);
    if (has_task && has_class_scores && !has_class_ids) return Head::rtdetr;
    if (has_class_ids) return Head::end_to_end;
    if (has_task && labels_suit(first - 4 - extras)) return Head::yolov8;
    return std::nullopt;
  }

  /// Decides how many of a table's fields are keypoints, where the metadata doesn't say.
  bool infer_keypoints(HeadLayout& layout, int64_t first_score) {
    const bool has_class_ids = layout.head == Head::end_to_end;
    const int64_t classes = evidence_.labels ? static_cast<int64_t>(evidence_.labels->size()) : 1;
    const int64_t spare = layout.fields - (has_class_ids ? 6 : first_score + classes);
    const bool is_usual_pose = spare == 3 * coco_keypoints;
    if (is_usual_pose && !task_ && !evidence_.labels && !has_class_ids) {
      doubt_ = text(
          "they may hold a YOLO's {} classes, or one class with {} keypoints. Set {} to "
          "objects or keypoints",
          spare + 1, coco_keypoints, option_name(evidence_.options, "task"));
      return false;
    }
    if (task_ != Task::keypoints && !(is_usual_pose && !task_)) return true;
    layout.keypoint_fields = spare % 3 == 0 ? 3 : 2;
    layout.keypoints = spare / layout.keypoint_fields;
    return spare > 0 && spare % layout.keypoint_fields == 0;
  }

  /// YOLO in all its forms, and ultralytics' RT-DETR.
  std::optional<HeadLayout> as_table() {
    const auto of_rank = [&](size_t rank) {
      return outputs_where([&](const TensorInfo& output, const Shape& it) {
        return holds_reals(output) && it.size() == rank;
      });
    };
    const std::vector<size_t> tables = of_rank(3), images = of_rank(4);
    if (tables.size() != 1 || images.size() > 1) return std::nullopt;
    HeadLayout layout{.boxes = tables[0]};
    if (!images.empty()) {
      const std::optional<ImageShape> prototypes = as_prototypes(shape(images[0]));
      if (!prototypes) return std::nullopt;
      layout.task = Task::masks;
      layout.masks = images[0];
      layout.mask_shape = *prototypes;
    }
    const int64_t first = shape(tables[0])[1], second = shape(tables[0])[2];
    if (first < 0 || second < 0) return std::nullopt;
    const std::optional<Head> head =
        head_ ? head_ : head_of_table(first, second, known_extras(layout));
    const bool has_anchors = head == Head::yolov5 || head == Head::yolov8;
    if (!has_anchors && head != Head::end_to_end && head != Head::rtdetr) return std::nullopt;
    layout.head = *head;
    layout.is_field_major = has_anchors && !is_grid_size(first, evidence_.input) &&
                            (first < second || is_grid_size(second, evidence_.input));
    layout.rows = layout.is_field_major ? second : first;
    layout.fields = layout.is_field_major ? first : second;
    return with_fields_divided(layout);
  }

  std::optional<HeadLayout> with_fields_divided(HeadLayout layout) {
    const int64_t first_score = layout.head == Head::yolov5 ? 5 : 4;
    if (!layout.masks && evidence_.description.keypoints > 0) {
      layout.keypoints = static_cast<int64_t>(evidence_.description.keypoints);
      layout.keypoint_fields = static_cast<int64_t>(evidence_.description.keypoint_fields);
    } else if (!layout.masks && !infer_keypoints(layout, first_score)) {
      return std::nullopt;
    }
    if (layout.keypoints > 0) layout.task = Task::keypoints;
    layout.first_extra = layout.fields - (layout.masks ? layout.mask_shape.channels
                                                       : layout.keypoints * layout.keypoint_fields);
    if (layout.first_extra <= first_score) return std::nullopt;
    if (layout.head == Head::end_to_end && layout.first_extra != 6) return std::nullopt;
    // RT-DETR's six fields end in a score and a class, or in older exports, in two scores.
    const bool may_have_class_ids =
        layout.head == Head::end_to_end || (layout.head == Head::rtdetr && layout.first_extra == 6);
    if (!may_have_class_ids) layout.classes = layout.first_extra - first_score;
    return layout;
  }

  const HeadEvidence& evidence_;
  std::optional<Head> head_;
  std::optional<Task> task_;
  std::string doubt_;
};

}  // namespace

Recognition recognise_head(const HeadEvidence& evidence) { return HeadRecogniser(evidence).run(); }

}  // namespace falconet::vision
