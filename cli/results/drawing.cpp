// Draws detected objects or a segmentation on a picture, for --draw.

#include <algorithm>
#include <cmath>
#include <map>

#include "message.hpp"
#include "results/canvas.hpp"
#include "results/report.hpp"

namespace falconet::cli {
namespace {

/// The colours are light enough to carry black text.
// clang-format off
constexpr auto palette = std::to_array<Colour>({
    {0, 220, 255}, {255, 220, 0}, {255, 110, 200}, {110, 240, 70}, {255, 140, 40}, {180, 150, 255},
    {0, 220, 160}, {255, 100, 100}, {100, 160, 255}, {210, 180, 120}, {220, 255, 170}, {255, 200, 220},
});
// clang-format on

constexpr float overlay_opacity = 0.55f;
constexpr size_t max_drawn_label_length = 32;

using Colours = std::map<size_t, Colour>;

/// Chooses a colour for each class. A class keeps its colour from picture to picture, unless a
/// higher-scoring class in this picture has taken it.
Colours colours_for(std::span<const Prediction> predictions) {
  Colours colours;
  std::array<bool, palette.size()> is_taken{};
  for (const Prediction& prediction : predictions) {
    if (colours.contains(prediction.class_id)) continue;
    size_t choice = prediction.class_id % palette.size();
    while (colours.size() < palette.size() && is_taken[choice])
      choice = (choice + 1) % palette.size();
    is_taken[choice] = true;
    colours[prediction.class_id] = palette[choice];
  }
  return colours;
}

std::string caption_of(const Prediction& prediction) {
  const std::string name = to_font_text(prediction.label).substr(0, max_drawn_label_length);
  const bool is_tiny = prediction.score > 0 && prediction.score < 0.005;
  return concat(name.empty() ? concat("class ", prediction.class_id, ":") : name, " ",
                is_tiny ? "<1" : concat(std::round(100 * prediction.score)), "%");
}

/// Places a box's tag just above it. If that is off the picture or overlaps another tag, it takes
/// the first free place below.
Rectangle place_tag(const Canvas& canvas, const Rectangle& box, int width,
                    std::span<const Rectangle> taken) {
  const int height = canvas.tag_height();
  const int left = std::max(std::min(box.left, canvas.width() - width), 0);
  const int first = box.top >= height ? box.top - height : box.top;
  for (int top = first; top <= box.bottom && top + height <= canvas.height(); top += height) {
    const Rectangle place{left, top, left + width, top + height};
    if (std::ranges::none_of(taken,
                             [&](const Rectangle& other) { return place.overlaps(other); })) {
      return place;
    }
  }
  return {left, first, left + width, first + height};
}

void draw_objects(std::span<const Prediction> objects, Canvas& canvas) {
  const Colours colours = colours_for(objects);
  std::vector<Rectangle> boxes, tags;
  for (const Prediction& object : objects) {
    const auto side = [&](size_t i) {
      return static_cast<int>(
          std::lround(object.box[i] * (i % 2 == 0 ? canvas.width() : canvas.height())));
    };
    boxes.push_back({side(0), side(1), side(2), side(3)});
    tags.push_back(place_tag(canvas, boxes.back(), canvas.tag_width(caption_of(object)), tags));
  }
  // The best objects are drawn last, so that they lie on top. Tags follow all boxes, so that no box
  // crosses one.
  for (size_t i = objects.size(); i-- > 0;)
    canvas.outline(boxes[i], colours.at(objects[i].class_id));
  for (size_t i = objects.size(); i-- > 0;) {
    canvas.tag(tags[i].left, tags[i].top, caption_of(objects[i]), colours.at(objects[i].class_id));
  }
}

/// For one axis: the two cells of the class map that lie around a pixel of the picture, and their
/// interpolation weights.
struct BilinearTaps {
  std::array<size_t, 2> cells;
  std::array<double, 2> weights;

  BilinearTaps(int pixel, int pixels, size_t count) {
    const auto last = static_cast<double>(count - 1);
    const double place = std::clamp((pixel + 0.5) * (last + 1) / pixels - 0.5, 0.0, last);
    const double before = std::floor(place);
    cells = {static_cast<size_t>(before), static_cast<size_t>(std::ceil(place))};
    weights = {1 - (place - before), place - before};
  }
};

/// The class at a pixel. The four cells around it vote with their bilinear weights, which gives
/// smoother outlines than taking the nearest cell.
uint32_t class_at(const ClassMap& map, const BilinearTaps& rows, const BilinearTaps& columns) {
  std::array<uint32_t, 4> classes{};
  std::array<double, 4> votes{};
  for (size_t i = 0; i < classes.size(); ++i) {
    classes[i] = map.classes[rows.cells[i / 2] * map.width + columns.cells[i % 2]];
    const size_t first = std::ranges::find(classes, classes[i]) - classes.begin();
    votes[first] += rows.weights[i / 2] * columns.weights[i % 2];
  }
  return classes[std::ranges::max_element(votes) - votes.begin()];
}

void draw_segments(std::vector<Prediction> segments, const ClassMap& map, Canvas& canvas) {
  std::erase_if(segments, [](const Prediction& segment) {
    return segment.label.empty() ? segment.class_id == 0 : is_background(segment.label);
  });
  const Colours colours = colours_for(segments);
  for (int y = 0; y < canvas.height(); ++y) {
    const BilinearTaps rows(y, canvas.height(), map.height);
    for (int x = 0; x < canvas.width(); ++x) {
      const auto colour = colours.find(class_at(map, rows, {x, canvas.width(), map.width}));
      if (colour != colours.end()) canvas.tint(x, y, colour->second, overlay_opacity);
    }
  }
  int top = 0;
  for (const Prediction& segment : segments) {
    if (top + canvas.tag_height() > canvas.height() / 2) break;
    canvas.tag(0, top, caption_of(segment), colours.at(segment.class_id));
    top += canvas.tag_height();
  }
}

}  // namespace

void draw(const Predictions& predictions, Image& picture) {
  Canvas canvas(picture);
  if (predictions.kind == Predictions::Kind::objects) draw_objects(predictions.list, canvas);
  if (predictions.kind == Predictions::Kind::segments)
    draw_segments(predictions.list, predictions.map, canvas);
}

}  // namespace falconet::cli
