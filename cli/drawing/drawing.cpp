#include "drawing/drawing.hpp"

#include <algorithm>
#include <cmath>

#include "drawing/canvas.hpp"
#include "drawing/segment_overlay.hpp"
#include "message.hpp"
#include "visible_text.hpp"

namespace falconet::cli {
namespace {

/// The colours are light enough to carry black text.
// clang-format off
constexpr auto palette = std::to_array<Colour>({
    {0, 220, 255}, {255, 220, 0}, {255, 110, 200}, {110, 240, 70}, {255, 140, 40}, {180, 150, 255},
    {0, 220, 160}, {100, 160, 255}, {255, 100, 100}, {210, 180, 120}, {255, 200, 220}, {220, 255, 170},
});
// clang-format on
constexpr Colour black = {0, 0, 0}, white = {255, 255, 255};

constexpr double overlay_opacity = 0.55;
constexpr size_t max_label_characters = 32;

/// COCO numbers the nose 0, and then the eyes, ears, shoulders, elbows, wrists, hips, knees and
/// ankles, each left before right. These pairs are joined by a line.
constexpr size_t coco_keypoints = 17;
// clang-format off
constexpr size_t coco_skeleton[][2] = {
    {0, 1}, {0, 2}, {1, 3}, {2, 4}, {5, 6}, {5, 7}, {7, 9}, {6, 8}, {8, 10},
    {5, 11}, {6, 12}, {11, 12}, {11, 13}, {13, 15}, {12, 14}, {14, 16},
};
// clang-format on

/// Gives a class a colour, if it has none yet. A class keeps its colour from picture to picture,
/// unless an earlier class in this picture has taken it.
void choose_colour(size_t class_id, Colours& colours) {
  const auto is_taken = [&](size_t choice) {
    return std::ranges::count(colours, palette[choice], &Colours::value_type::second) > 0;
  };
  size_t choice = class_id % palette.size();
  while (colours.size() < palette.size() && is_taken(choice))
    choice = (choice + 1) % palette.size();
  colours.try_emplace(class_id, palette[choice]);
}

std::string shortened(std::string_view label) {
  const std::string text = visible(label);
  size_t characters = 0;
  const auto end = std::ranges::find_if(text, [&](char byte) {
    return (byte & 0xc0) != 0x80 && ++characters > max_label_characters;
  });
  return std::string(text.begin(), end) + (end == text.end() ? "" : "...");
}

/// A caption in black, on a coloured rectangle.
struct Tag {
  Image text;
  Colour colour;
  Rectangle place;
};

/// Draws results on one picture. Lines and letters grow with the picture, so that they can be read
/// when it is shown whole.
class Painter {
 public:
  Painter(Image& picture, Font& font)
      : canvas_(picture),
        font_(font),
        thickness_(std::max(2, 1 + (longest_side() + 150) / 300)),
        text_size_(std::max(12, longest_side() / 48)) {}

  void draw_objects(std::span<const vision::Object> objects, double threshold) {
    for (const vision::Object& object : objects) {
      choose_colour(object.class_id, colours_);
      if (std::optional<Tag> tag = tag_for(object.class_id, object.label, object.score)) {
        place_at(*tag, rounded(object.box));
        tags_.push_back(std::move(*tag));
      }
    }
    // The best objects are drawn last, so that they lie on top. Lines follow all masks, and tags
    // follow all lines, so that nothing hides them.
    for (size_t i = objects.size(); i-- > 0;) draw_mask(objects[i]);
    for (size_t i = objects.size(); i-- > 0;) {
      const Colour colour = colours_.at(objects[i].class_id);
      canvas_.outline(rounded(objects[i].box), thickness_, colour);
      draw_keypoints(objects[i].keypoints, threshold, colour);
    }
    draw_tags();
  }

  void draw_segments(std::span<const vision::Class> segments, const vision::Raster<uint32_t>& map) {
    for (const vision::Class& segment : segments) {
      if (segment.label.empty() ? segment.id == 0 : vision::Labels::is_background(segment.label)) {
        continue;
      }
      choose_colour(segment.id, colours_);
      const int top = tags_.empty() ? 0 : tags_.back().place.bottom;
      if (top + text_size_ > canvas_.height() / 2) continue;  // The legend is full.
      if (std::optional<Tag> tag = tag_for(segment.id, segment.label, segment.score)) {
        tag->place = moved(tag->place, 0, top);
        tags_.push_back(std::move(*tag));
      }
    }
    overlay_segments(map, colours_, overlay_opacity, canvas_);
    draw_tags();
  }

 private:
  int longest_side() const { return std::max(canvas_.width(), canvas_.height()); }
  int margin() const { return text_size_ / 4; }

  /// DETR's boxes may reach beyond the picture, so this clips them too.
  Rectangle rounded(const vision::Box& box) const {
    const auto edge = [](double position, int extent) {
      return position > 0 ? static_cast<int>(std::lround(std::min<double>(position, extent))) : 0;
    };
    const int width = canvas_.width(), height = canvas_.height();
    return {edge(box.left, width), edge(box.top, height), edge(box.right, width),
            edge(box.bottom, height)};
  }

  static Rectangle moved(const Rectangle& area, int left, int top) {
    return {left, top, left + area.right - area.left, top + area.bottom - area.top};
  }

  /// Returns a tag at the picture's top left corner, or nothing if there is no font.
  std::optional<Tag> tag_for(size_t class_id, std::string_view label, double score) {
    const bool is_tiny = score > 0 && score < 0.005;
    const std::string percentage = concat(is_tiny ? "<1" : concat(std::round(100 * score)), "%");
    std::optional<Image> text;
    if (!label.empty()) text = font_.render(concat(shortened(label), " ", percentage), text_size_);
    if (!text) {
      text = font_.render(concat("class ", class_id, ": ", percentage), text_size_);
      if (!text) {
        notice_once(
            "no font is installed, so the drawing has no labels: install one, such as Debian's "
            "fonts-dejavu-core");
        return std::nullopt;
      }
      if (!label.empty()) {
        notice_once(
            "some labels are drawn as their classes' numbers: either no installed font has their "
            "characters (fonts-noto-cjk has Chinese, Japanese and Korean), or their script joins "
            "or "
            "reorders its letters, which --draw can't do");
      }
    }
    const Rectangle place{0, 0, static_cast<int>(text->width) + 2 * margin(),
                          static_cast<int>(text->height)};
    return Tag{std::move(*text), colours_.at(class_id), place};
  }

  /// Moves a new tag to just above its box. If that is off the picture or overlaps another tag, it
  /// takes the first free place below.
  void place_at(Tag& tag, const Rectangle& box) const {
    const int width = tag.place.right, height = tag.place.bottom;
    const int left = std::max(std::min(box.left, canvas_.width() - width), 0);
    const int first = box.top >= height ? box.top - height : box.top;
    const auto is_in_the_way = [&](const Tag& other) { return tag.place.overlaps(other.place); };
    for (int top = first; top <= box.bottom && top + height <= canvas_.height(); top += height) {
      tag.place = moved(tag.place, left, top);
      if (std::ranges::none_of(tags_, is_in_the_way)) return;
    }
    tag.place = moved(tag.place, left, first);
  }

  void draw_tags() {
    for (size_t i = tags_.size(); i-- > 0;) {
      const Tag& tag = tags_[i];
      canvas_.fill(tag.place, tag.colour);
      canvas_.paint(tag.place.left + margin(), tag.place.top, tag.text, black, 1);
    }
  }

  void draw_mask(const vision::Object& object) {
    if (!object.mask) return;
    const vision::Mask& mask = *object.mask;
    Image coverage{mask.width, mask.height, 1, std::vector<uint8_t>(mask.width * mask.height)};
    mask.render(coverage.pixels);
    canvas_.paint(static_cast<int>(mask.left), static_cast<int>(mask.top), coverage,
                  colours_.at(object.class_id), overlay_opacity);
  }

  /// A model gives a position even for a joint that it can't see, so low scores are left out.
  void draw_keypoints(std::span<const vision::Keypoint> keypoints, double threshold,
                      Colour colour) {
    const auto is_seen = [&](size_t i) { return keypoints[i].score >= threshold; };
    const auto point = [&](size_t i) { return Point{keypoints[i].x, keypoints[i].y}; };
    if (keypoints.size() == coco_keypoints) {
      for (const auto& [from, to] : coco_skeleton) {
        if (is_seen(from) && is_seen(to)) canvas_.line(point(from), point(to), thickness_, colour);
      }
    }
    for (size_t i = 0; i < keypoints.size(); ++i) {
      if (!is_seen(i)) continue;
      canvas_.line(point(i), point(i), 3.0 * thickness_, white);
      canvas_.line(point(i), point(i), 2.0 * thickness_, colour);
    }
  }

  Canvas canvas_;
  Font& font_;
  int thickness_;
  int text_size_;
  Colours colours_;
  std::vector<Tag> tags_;
};

}  // namespace

Image drawing_of(const vision::Results& results, Image frame, Font& font) {
  if (results.task == vision::Task::picture) {
    const vision::Raster<uint8_t>& picture = results.picture;
    return {picture.width, picture.height, picture.channels,
            std::vector<uint8_t>(picture.elements.begin(), picture.elements.end())};
  }
  Painter painter(frame, font);
  if (results.task == vision::Task::segments) {
    painter.draw_segments(results.classes, results.segments);
  } else {
    painter.draw_objects(results.objects, results.threshold);
  }
  return frame;
}

}  // namespace falconet::cli
