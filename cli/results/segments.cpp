// Reads an output as a segmentation: class indices, a foreground mask, or a score for each class.

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "results/predictions.hpp"

namespace falconet::cli {
namespace {

constexpr double max_segment_classes = 1 << 20;

/// Strided layers round an output's sides, so its aspect ratio may differ from the input's by up to
/// this factor.
constexpr double max_distortion = 1.25;

/// Finds a layout in which `shape` has the aspect ratio of the input image. The input's own layout
/// is tried first.
std::optional<ImageLayout> matching_layout(const ImageLayout& input_layout, const Shape& shape) {
  const auto proportion = [](const ImageLayout& layout) {
    return static_cast<double>(layout.extent('W')) / static_cast<double>(layout.extent('H'));
  };
  for (const auto axes :
       std::to_array<std::string_view>({input_layout.axes, "NHWC", "NCHW", "NHW", "HW"})) {
    if (axes.size() != shape.size()) continue;
    const ImageLayout layout{axes, shape};
    if (layout.extent('N') != input_layout.extent('N') || std::ranges::count(shape, 0) > 0)
      continue;
    if (layout.extent('H') == 1 || layout.extent('W') == 1) continue;
    const double distortion = proportion(layout) / proportion(input_layout);
    if (distortion <= max_distortion && distortion >= 1 / max_distortion) return layout;
  }
  return std::nullopt;
}

/// An output's values, indexed by pixel and channel. Only the first item of a batch is read, since
/// all items were given the same picture.
class PixelScores {
 public:
  PixelScores(const OutputTensor& output, const ImageLayout& layout)
      : width_(layout.extent('W')),
        height_(layout.extent('H')),
        channels_(layout.extent('C')),
        pixel_stride_(layout.stride('W')),
        channel_stride_(layout.stride('C')),
        values_(output.values()) {}

  size_t channels() const { return channels_; }
  double at(size_t pixel, size_t channel = 0) const {
    return values_[pixel * pixel_stride_ + channel * channel_stride_];
  }

  bool lie_within(double min, double max) const {
    return std::ranges::all_of(values_, [&](double x) { return x >= min && x <= max; });
  }

  bool are_probabilities() const {
    constexpr double rounding = 0.02;
    for (size_t pixel = 0; pixel < width_ * height_; ++pixel) {
      double sum = 0;
      for (size_t channel = 0; channel < channels_; ++channel) sum += at(pixel, channel);
      if (std::abs(sum - 1) > rounding) return false;
    }
    return true;
  }

  size_t best_channel(size_t pixel) const {
    size_t best = 0;
    for (size_t channel = 1; channel < channels_; ++channel) {
      if (at(pixel, channel) > at(pixel, best)) best = channel;
    }
    return best;
  }

  ClassMap classified(const std::function<size_t(size_t pixel)>& class_of) const {
    ClassMap map{width_, height_, std::vector<uint32_t>(width_ * height_)};
    for (size_t pixel = 0; pixel < map.classes.size(); ++pixel)
      map.classes[pixel] = class_of(pixel);
    return map;
  }

 private:
  size_t width_, height_, channels_, pixel_stride_, channel_stride_;
  std::vector<double> values_;
};

/// Lists the classes in the map, by their share of its pixels.
Predictions segments_from(ClassMap map, const std::vector<std::string>& names) {
  std::map<size_t, double> counts;
  for (const uint32_t class_id : map.classes) ++counts[class_id];
  Predictions predictions{Predictions::Kind::segments};
  for (const auto& [class_id, count] : counts) {
    predictions.list.push_back({class_id, class_id < names.size() ? names[class_id] : "",
                                count / static_cast<double>(map.classes.size())});
  }
  std::ranges::stable_sort(predictions.list, std::greater(), &Prediction::score);
  predictions.map = std::move(map);
  return predictions;
}

std::optional<Predictions> from_class_ids(const PixelScores& scores,
                                          const std::optional<Labels>& labels) {
  const auto names = labels ? labels->by_number() : std::vector<std::string>();
  const double classes = labels ? static_cast<double>(names.size()) : max_segment_classes;
  if (!scores.lie_within(0, classes - 1)) return std::nullopt;
  return segments_from(
      scores.classified([&](size_t i) { return static_cast<size_t>(scores.at(i)); }), names);
}

/// One channel holds the probability of the foreground, or else its logit.
std::optional<Predictions> from_mask(const PixelScores& scores, const std::optional<Labels>& labels,
                                     double threshold) {
  std::vector<std::string> names = {"background", "foreground"};
  if (labels) {
    const auto given = labels->for_classes(labels->size() == 1 ? 1 : 2);
    if (!given) return std::nullopt;
    std::ranges::copy_backward(*given, names.end());
  }
  constexpr double rounding = 0.01;
  if (!scores.lie_within(-rounding, 1 + rounding))
    threshold = std::log(threshold / (1 - threshold));
  return segments_from(
      scores.classified([&](size_t i) { return scores.at(i) >= threshold ? 1 : 0; }), names);
}

std::optional<Predictions> from_scores(const PixelScores& scores,
                                       const std::optional<Labels>& labels) {
  const auto names = labels ? labels->for_classes(scores.channels()) : std::vector<std::string>();
  // Without labels, an output of three channels is more often a picture, as from style transfer.
  const bool is_picture = !labels && scores.channels() == 3 && !scores.are_probabilities();
  if (!names || is_picture) return std::nullopt;
  return segments_from(scores.classified([&](size_t i) { return scores.best_channel(i); }), *names);
}

}  // namespace

std::optional<Predictions> find_segments(std::span<const OutputTensor> outputs,
                                         const ImageLayout& input_layout,
                                         const std::optional<Labels>& labels, double threshold,
                                         bool is_expected) {
  for (const OutputTensor& output : outputs) {
    const std::optional<ImageLayout> layout = matching_layout(input_layout, output.tensor.shape());
    if (!layout) continue;
    const DType dtype = output.tensor.dtype();
    const bool has_class_ids =
        layout->extent('C') == 1 && !is_floating(dtype) && !output.info.quantisation;
    // An 8-bit output could just as well be a grey picture.
    const bool is_unambiguous = has_class_ids && size_of(dtype) > 1;
    if (!is_unambiguous && !labels && !is_expected) continue;
    const PixelScores scores(output, *layout);
    auto predictions = has_class_ids            ? from_class_ids(scores, labels)
                       : scores.channels() == 1 ? from_mask(scores, labels, threshold)
                                                : from_scores(scores, labels);
    if (predictions) return predictions;
  }
  return std::nullopt;
}

}  // namespace falconet::cli
