#include "vision/results/candidates.hpp"

#include <algorithm>
#include <cmath>

namespace falconet::vision {
namespace {

/// Coordinates that are fractions of the input overshoot 1 a little, but never reach this.
constexpr float least_pixel_extent = 4;

constexpr double max_class_id = INT32_MAX;

bool is_whole(double number) { return number == std::floor(number); }

template <class Predicate>
bool every_row(int64_t rows, const Predicate& holds) {
  for (int64_t row = 0; row < rows; ++row) {
    if (!holds(row)) return false;
  }
  return true;
}

/// Exports to TFLite divide their coordinates by the input's size, so that one scale suits those
/// and the scores. The last cells of a grid, or the far corners of any boxes, tell which it is.
bool holds_fractions(const Table& table, int64_t rows) {
  return every_row(rows, [&](int64_t row) {
    return !(std::max(table.at(row, 0), table.at(row, 2)) > least_pixel_extent);
  });
}

/// Whether the rows are corners in pixels, a score and a class.
bool are_suppressed_rows(const Table& table, int64_t rows) {
  const bool is_empty = every_row(rows, [&](int64_t row) { return table.at(row, 4) == 0; });
  return is_empty || (!holds_fractions(table, rows) && every_row(rows, [&](int64_t row) {
           return table.at(row, 4) >= 0 && table.at(row, 4) <= 1 && is_whole(table.at(row, 5));
         }));
}

}  // namespace

Box CandidateFinder::corners(int64_t row) const {
  return {table.at(row, 0) * unit.x, table.at(row, 1) * unit.y, table.at(row, 2) * unit.x,
          table.at(row, 3) * unit.y};
}

Box CandidateFinder::centred(int64_t row) const {
  const auto [x, y, width, height] = corners(row);
  return {x - width / 2, y - height / 2, x + width / 2, y + height / 2};
}

/// Each row has a box and a score for each class. In YOLOv5, objectness comes between them, and
/// multiplies the scores.
void CandidateFinder::find_anchored(const HeadLayout& layout, float threshold) {
  const bool has_objectness = layout.head == Head::yolov5;
  const int64_t first = has_objectness ? 5 : 4;
  // Few rows pass, so a contiguous sweep finds those before any row is read across its fields.
  const bool sweeps = layout.is_field_major && !has_objectness;
  if (sweeps) best_scores_.assign(layout.rows, -INFINITY);
  for (int64_t field = first; sweeps && field < layout.first_extra; ++field) {
    const float* scores = table.values + field * table.field_step;
    float* best = best_scores_.data();
    for (int64_t row = 0; row < layout.rows; ++row)
      best[row] = scores[row] > best[row] ? scores[row] : best[row];
  }
  for (int64_t row = 0; row < layout.rows; ++row) {
    const float objectness = has_objectness ? table.at(row, 4) : 1;
    if ((sweeps && !(best_scores_[row] > threshold)) ||
        (has_objectness && !(objectness > threshold)))
      continue;
    int64_t best = first;
    for (int64_t field = first + 1; field < layout.first_extra; ++field) {
      if (table.at(row, field) > table.at(row, best)) best = field;
    }
    const float score = table.at(row, best) * objectness;
    if (score > threshold)
      candidates.push_back({score, row, static_cast<size_t>(best - first), centred(row)});
  }
}

/// Each row has a box, a score and a class.
void CandidateFinder::find_suppressed(const HeadLayout& layout, float threshold) {
  for (int64_t row = 0; row < layout.rows; ++row) {
    // A quantised class is only near its whole number.
    const double class_id = std::rint(table.at(row, 5));
    if (!(table.at(row, 4) > threshold && class_id >= 0 && class_id <= max_class_id)) continue;
    candidates.push_back({table.at(row, 4), row, static_cast<size_t>(class_id),
                          layout.head == Head::rtdetr ? centred(row) : corners(row)});
  }
}

/// DETR gives each query its likeliest class. RT-DETR takes the best pairs of a query and a class,
/// and no more of them than there are queries.
void CandidateFinder::find_queries(const Reading& reading, const HeadLayout& layout,
                                   double threshold) {
  const bool has_softmax = layout.head == Head::detr;
  const int64_t fields = layout.classes + (has_softmax ? 1 : 0);
  const std::span<const float> all = reading.output(*layout.scores).floats(score_floats_);
  if (!has_softmax) candidates.reserve(layout.rows * fields);
  const double least_logit = std::log(threshold / (1 - threshold));
  for (int64_t row = 0; row < layout.rows; ++row) {
    const std::span<const float> logits = all.subspan(row * fields, fields);
    for (size_t id = 0; !has_softmax && id < logits.size(); ++id) {
      if (logits[id] > least_logit)
        candidates.push_back({1 / (1 + std::exp(-double{logits[id]})), row, id, centred(row)});
    }
    if (!has_softmax) continue;
    const auto best = std::max_element(logits.begin(), logits.end() - 1);
    double sum = 0;
    for (const float logit : logits) sum += std::exp(double{logit} - *best);
    if (1 / sum > threshold)
      candidates.push_back(
          {1 / sum, row, static_cast<size_t>(best - logits.begin()), centred(row)});
  }
}

void CandidateFinder::find_listed(const Reading& reading, const HeadLayout& layout,
                                  double threshold) {
  size_t score_list = *layout.scores, class_list = *layout.class_ids;
  const auto are_whole = [&](size_t list) {
    const Reals values = reading.output(list);
    return every_row(layout.rows, [&](int64_t row) { return is_whole(values[row]); });
  };
  // SSD's classes and scores have one shape and seldom have telling names, but classes are always
  // whole numbers. If both are, the order decides: TensorFlow 1 exports boxes, classes and scores,
  // and TensorFlow 2 exports scores, boxes and classes.
  const bool is_ssd = layout.head == Head::ssd;
  if (is_ssd && (!are_whole(class_list) || (are_whole(score_list) && class_list < layout.boxes)))
    std::swap(score_list, class_list);
  const Reals scores = reading.output(score_list), classes = reading.output(class_list);
  const double end = layout.classes > 0 ? static_cast<double>(layout.classes) : max_class_id;
  for (int64_t row = 0; row < layout.rows; ++row) {
    if (!(scores[row] >= threshold && classes[row] >= 0 && classes[row] < end)) continue;
    Box box = corners(row);
    if (is_ssd) {
      const auto side = [&](int64_t field) {
        return std::clamp(double{table.at(row, field)}, 0.0, 1.0);
      };
      box = {side(1) * unit.x, side(0) * unit.y, side(3) * unit.x, side(2) * unit.y};
      // Unused rows hold empty boxes.
      if (!(box.left < box.right && box.top < box.bottom)) continue;
    }
    candidates.push_back({scores[row], row, static_cast<size_t>(classes[row]), box});
  }
}

/// A row of MoveNet has y, x and a score for each keypoint. A box and a score follow if the model
/// finds several people. Otherwise those are the keypoints' bounds and their mean score.
void CandidateFinder::find_people(const HeadLayout& layout, double threshold) {
  const int64_t end = 3 * layout.keypoints;
  for (int64_t row = 0; row < layout.rows; ++row) {
    const auto at = [&](int64_t field) { return double{table.at(row, field)}; };
    Candidate person{.row = row, .box = {INFINITY, INFINITY, -INFINITY, -INFINITY}};
    for (int64_t field = 0; field < end; field += 3) {
      person.score += at(field + 2) / static_cast<double>(layout.keypoints);
      if (!(at(field + 2) >= threshold)) continue;
      const double x = at(field + 1) * unit.x, y = at(field) * unit.y;
      const Box& box = person.box;
      person.box = {std::min(box.left, x), std::min(box.top, y), std::max(box.right, x),
                    std::max(box.bottom, y)};
    }
    if (layout.fields > end) {
      person.box = {at(end + 1) * unit.x, at(end) * unit.y, at(end + 3) * unit.x,
                    at(end + 2) * unit.y};
      person.score = at(end + 4);
    }
    if (person.score >= threshold) candidates.push_back(person);
  }
}

bool CandidateFinder::find(const Reading& reading, const HeadLayout& layout, double threshold,
                           bool is_in_pixels) {
  const Head head = layout.head;
  const int64_t fields = layout.scores ? 4 : layout.fields;
  table = {reading.output(layout.boxes).floats(table_floats_).data(),
           layout.is_field_major ? 1 : fields, layout.is_field_major ? layout.rows : 1};
  if (head == Head::end_to_end && layout.is_inferred && !are_suppressed_rows(table, layout.rows))
    return false;
  const bool is_always_relative =
      head == Head::detr || head == Head::rtdetr || head == Head::ssd || head == Head::movenet;
  unit = {1, 1};
  if (is_always_relative || (!is_in_pixels && holds_fractions(table, layout.rows))) {
    unit = {static_cast<double>(reading.geometry.x.input),
            static_cast<double>(reading.geometry.y.input)};
  }
  candidates.clear();
  candidates.reserve(layout.rows);
  const auto has_whole_class = [&](int64_t row) { return is_whole(table.at(row, 5)); };
  if (head == Head::movenet) {
    find_people(layout, threshold);
  } else if (layout.class_ids) {
    find_listed(reading, layout, threshold);
  } else if (layout.scores) {
    find_queries(reading, layout, threshold);
  } else if (head == Head::end_to_end ||
             (layout.classes == 0 && every_row(layout.rows, has_whole_class))) {
    find_suppressed(layout, static_cast<float>(threshold));
  } else {
    find_anchored(layout, static_cast<float>(threshold));
  }
  std::erase_if(candidates, [](const Candidate& it) {
    return !std::isfinite(it.box.left + it.box.top + it.box.right + it.box.bottom);
  });
  return true;
}

}  // namespace falconet::vision
