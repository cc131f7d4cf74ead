#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "results/predictions.hpp"

namespace falconet::cli {
namespace {

constexpr double most_segment_classes = 1 << 20;

/// Strides round an output's sides, so its proportions may be off by this factor.
constexpr double most_distortion = 1.25;

/// The layout in which `shape` has the proportions of the picture. The input's own comes first.
std::optional<ImageLayout> layout_like(const ImageLayout& fed, const Shape& shape) {
  const auto proportion = [](const ImageLayout& layout) {
    return static_cast<double>(layout.extent('W')) / static_cast<double>(layout.extent('H'));
  };
  for (const auto axes : std::to_array<std::string_view>({fed.axes, "NHWC", "NCHW", "NHW", "HW"})) {
    if (axes.size() != shape.size()) continue;
    const ImageLayout layout{axes, shape};
    if (layout.extent('N') != fed.extent('N') || std::ranges::count(shape, 0) > 0) continue;
    if (layout.extent('H') == 1 || layout.extent('W') == 1) continue;
    const double distortion = proportion(layout) / proportion(fed);
    if (distortion <= most_distortion && distortion >= 1 / most_distortion) return layout;
  }
  return std::nullopt;
}

/// An output, read by pixel and channel. Every item of a batch had the same picture.
class Planes {
 public:
  Planes(const Output& output, const ImageLayout& layout)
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

  bool lie_within(double least, double most) const {
    return std::ranges::all_of(values_, [&](double x) { return x >= least && x <= most; });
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

Predictions tallied(ClassMap map, const std::vector<std::string>& names) {
  std::map<size_t, double> counts;
  for (const uint32_t number : map.classes) ++counts[number];
  Predictions predictions{Predictions::Kind::segments};
  for (const auto& [number, count] : counts) {
    predictions.list.push_back({number, number < names.size() ? names[number] : "",
                                count / static_cast<double>(map.classes.size())});
  }
  std::ranges::stable_sort(predictions.list, std::greater(), &Prediction::score);
  predictions.map = std::move(map);
  return predictions;
}

std::optional<Predictions> from_class_numbers(const Planes& planes,
                                              const std::optional<Labels>& labels) {
  const auto names = labels ? labels->by_number() : std::vector<std::string>();
  const double classes = labels ? static_cast<double>(names.size()) : most_segment_classes;
  if (!planes.lie_within(0, classes - 1)) return std::nullopt;
  return tallied(planes.classified([&](size_t i) { return static_cast<size_t>(planes.at(i)); }),
                 names);
}

/// One channel holds the probability of the foreground, or else its logit.
std::optional<Predictions> from_mask(const Planes& planes, const std::optional<Labels>& labels,
                                     double threshold) {
  std::vector<std::string> names = {"background", "foreground"};
  if (labels) {
    const auto given = labels->for_classes(labels->size() == 1 ? 1 : 2);
    if (!given) return std::nullopt;
    std::ranges::copy_backward(*given, names.end());
  }
  constexpr double rounding = 0.01;
  if (!planes.lie_within(-rounding, 1 + rounding))
    threshold = std::log(threshold / (1 - threshold));
  return tallied(planes.classified([&](size_t i) { return planes.at(i) >= threshold ? 1 : 0; }),
                 names);
}

std::optional<Predictions> from_scores(const Planes& planes, const std::optional<Labels>& labels) {
  const auto names = labels ? labels->for_classes(planes.channels()) : std::vector<std::string>();
  // Three channels are more often a picture, as from style transfer.
  const bool is_picture = !labels && planes.channels() == 3 && !planes.are_probabilities();
  if (!names || is_picture) return std::nullopt;
  return tallied(planes.classified([&](size_t i) { return planes.best_channel(i); }), *names);
}

}  // namespace

std::optional<Predictions> find_segments(std::span<const Output> outputs, const ImageLayout& fed,
                                         const std::optional<Labels>& labels, double threshold,
                                         bool is_expected) {
  for (const Output& output : outputs) {
    const std::optional<ImageLayout> layout = layout_like(fed, output.tensor.shape());
    if (!layout) continue;
    const DType dtype = output.tensor.dtype();
    const bool has_numbers =
        layout->extent('C') == 1 && !is_floating(dtype) && !output.info.quantisation;
    // Bytes might as well be a grey picture.
    const bool is_plain = has_numbers && size_of(dtype) > 1;
    if (!is_plain && !labels && !is_expected) continue;
    const Planes planes(output, *layout);
    auto predictions = has_numbers              ? from_class_numbers(planes, labels)
                       : planes.channels() == 1 ? from_mask(planes, labels, threshold)
                                                : from_scores(planes, labels);
    if (predictions) return predictions;
  }
  return std::nullopt;
}

}  // namespace falconet::cli
