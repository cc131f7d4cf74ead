#include "vision/results/objects.hpp"

#include <algorithm>
#include <tuple>

namespace falconet::vision {
namespace {

/// As in ultralytics, only this many of the best candidates take part in suppression.
constexpr size_t max_suppressed_candidates = 30'000;

double area_of(const Box& box) { return (box.right - box.left) * (box.bottom - box.top); }

double intersection_over_union(const Box& a, const Box& b) {
  const double width = std::min(a.right, b.right) - std::max(a.left, b.left);
  const double height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
  if (width <= 0 || height <= 0) return 0;
  return width * height / (area_of(a) + area_of(b) - width * height);
}

/// Greedy non-maximum suppression of sorted candidates, within each class.
void suppress(std::vector<Candidate>& candidates, double iou, size_t most) {
  size_t kept = 0;
  for (size_t i = 0; i < std::min(candidates.size(), max_suppressed_candidates) && kept < most;
       ++i) {
    const Candidate& next = candidates[i];
    const auto covers_next = [&](const Candidate& better) {
      return better.class_id == next.class_id &&
             intersection_over_union(better.box, next.box) > iou;
    };
    if (std::ranges::none_of(std::span(candidates).first(kept), covers_next))
      candidates[kept++] = next;
  }
  candidates.resize(kept);
}

}  // namespace

void ObjectReader::add_keypoints(const Reading& reading, const HeadLayout& layout, size_t most) {
  Table table = finder_.table;
  if (layout.keypoint_list) {
    table = {reading.output(*layout.keypoint_list).floats(extra_floats_).data(),
             3 * layout.keypoints};
  }
  const int64_t x_field = layout.head == Head::movenet ? 1 : 0;
  keypoints_.clear();
  keypoints_.reserve(most * layout.keypoints);
  for (size_t i = 0; i < objects_.size(); ++i) {
    const int64_t row = finder_.candidates[i].row;
    for (int64_t point = 0; point < layout.keypoints; ++point) {
      const int64_t first = layout.first_extra + point * layout.keypoint_fields;
      const Point at = reading.geometry.clipped(
          reading.geometry.to_frame(Point{table.at(row, first + x_field) * finder_.unit.x,
                                          table.at(row, first + 1 - x_field) * finder_.unit.y}));
      keypoints_.push_back(
          {at.x, at.y, layout.keypoint_fields == 3 ? table.at(row, first + 2) : 1});
    }
    objects_[i].keypoints = std::span(keypoints_).last(layout.keypoints);
  }
}

void ObjectReader::add_masks(const Reading& reading, const HeadLayout& layout, size_t most) {
  const bool has_prototypes = layout.head != Head::lists;
  masks_.geometry = reading.geometry;
  masks_.grid = layout.mask_shape;
  masks_.planes = reading.output(*layout.masks).floats(extra_floats_);
  masks_.logits.resize(masks_.grid.width * masks_.grid.height);
  masks_.coefficients.clear();
  masks_.coefficients.reserve(most * masks_.grid.channels);
  for (size_t i = 0; i < objects_.size(); ++i) {
    const int64_t row = finder_.candidates[i].row;
    for (int64_t field = layout.first_extra; field < layout.fields; ++field)
      masks_.coefficients.push_back(finder_.table.at(row, field));
    objects_[i].mask =
        masks_.mask_in(objects_[i].box, has_prototypes ? i : static_cast<size_t>(row));
  }
  if (!has_prototypes) return;
  // Ultralytics drops an object whose mask is empty.
  std::erase_if(objects_, [&](const Object& it) {
    return masks_.is_empty(finder_.candidates[it.mask->index].box, it.mask->index);
  });
}

bool ObjectReader::read(const Reading& reading, const HeadLayout& layout,
                        const ClassNames::Names& names, bool is_in_pixels, Results& results) {
  if (!finder_.find(reading, layout, results.threshold, is_in_pixels)) return false;
  std::vector<Candidate>& candidates = finder_.candidates;
  std::ranges::sort(candidates, {},
                    [](const Candidate& it) { return std::tuple(-it.score, it.row, it.class_id); });
  const size_t most = std::min<size_t>(reading.options.max_objects, layout.rows);
  if (layout.head == Head::yolov5 || layout.head == Head::yolov8)
    suppress(candidates, reading.options.iou, most);
  candidates.resize(std::min(candidates.size(), most));

  const bool is_clipped = layout.head != Head::detr && layout.head != Head::rtdetr;
  objects_.clear();
  objects_.reserve(most);
  for (const Candidate& it : candidates) {
    const Box box = reading.geometry.to_frame(it.box);
    objects_.push_back({it.class_id, ClassNames::name(names, it.class_id), it.score,
                        is_clipped ? reading.geometry.clipped(box) : box});
    if (layout.head == Head::movenet && names.empty()) objects_.back().label = "person";
  }
  const bool has_frame = reading.preparation != nullptr;
  results.task = layout.task == Task::masks && !has_frame ? Task::objects : layout.task;
  if (results.task == Task::keypoints) add_keypoints(reading, layout, most);
  if (results.task == Task::masks) add_masks(reading, layout, most);
  results.objects = objects_;
  return true;
}

}  // namespace falconet::vision
