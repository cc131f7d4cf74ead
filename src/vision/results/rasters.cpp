#include "vision/results/rasters.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace falconet::vision {

/// An output's values, indexed by pixel and channel. Only the first item of a batch is read, since
/// all items were given the same picture.
class PixelValues {
 public:
  PixelValues(const Reals& output, const ImageShape& image, std::vector<float>& storage)
      : shape(image),
        dtype(output.dtype()),
        holds_plain_integers(output.holds_plain_integers()),
        pixel_step_(image.pixel_step()),
        channel_step_(image.channel_step()),
        values_(output.floats(storage)) {}

  float at(int64_t pixel, int64_t channel = 0) const {
    return values_[pixel * pixel_step_ + channel * channel_step_];
  }

  bool lie_within(double min, double max) const {
    return std::ranges::all_of(values_, [&](float x) { return x >= min && x <= max; });
  }

  bool are_probabilities() const {
    constexpr double rounding = 0.02;
    for (int64_t pixel = 0; pixel < shape.width * shape.height; ++pixel) {
      double sum = 0;
      for (int64_t channel = 0; channel < shape.channels; ++channel) sum += at(pixel, channel);
      if (std::abs(sum - 1) > rounding) return false;
    }
    return true;
  }

  uint32_t best_channel(int64_t pixel) const {
    int64_t best = 0;
    for (int64_t channel = 1; channel < shape.channels; ++channel) {
      if (at(pixel, channel) > at(pixel, best)) best = channel;
    }
    return static_cast<uint32_t>(best);
  }

  const ImageShape shape;
  const DType dtype;
  const bool holds_plain_integers;

 private:
  int64_t pixel_step_, channel_step_;
  std::span<const float> values_;
};

namespace {

constexpr size_t max_segment_classes = 1 << 20;

/// Strided layers round an output's sides, so its aspect ratio may differ from the input's by up to
/// this factor.
constexpr double max_distortion = 1.25;

/// An output that is smaller than its input by more than this factor is a map of features.
constexpr int64_t max_segment_stride = 8;

/// Finds a layout in which `shape` has the aspect ratio of the input. The input's own layout is
/// tried first.
std::optional<ImageShape> matching_image(const ImageShape& input, const Shape& shape) {
  const auto proportion = [](const ImageShape& it) {
    return static_cast<double>(it.width) / static_cast<double>(it.height);
  };
  if (std::ranges::count(shape, 0) > 0) return std::nullopt;
  for (const auto axes :
       std::to_array<std::string_view>({input.axes, "NHWC", "NCHW", "NHW", "HW"})) {
    const std::optional<ImageShape> image = ImageShape::of(shape, axes);
    if (!image || image->batch != input.batch || image->height == 1 || image->width == 1) continue;
    const double distortion = proportion(*image) / proportion(input);
    if (distortion <= max_distortion && distortion >= 1 / max_distortion) return image;
  }
  return std::nullopt;
}

/// The cells of an output's axis that show the frame, and their edges in the input's pixels.
struct ShownCells {
  int64_t first = 0, count = 0;
  double start = 0, end = 0;

  ShownCells(const AxisPlacement& axis, int64_t cells) {
    const auto nearest_cell = [&](int64_t pixel) {
      return (2 * pixel * cells + axis.input) / (2 * axis.input);
    };
    const auto edge = [&](int64_t cell) {
      return static_cast<double>(cell * axis.input) / static_cast<double>(cells);
    };
    first = std::min(nearest_cell(axis.first_shown()), cells - 1);
    count = std::max<int64_t>(nearest_cell(axis.end_of_shown()) - first, 1);
    start = axis.offset > 0 ? static_cast<double>(axis.first_shown()) : edge(first);
    end = axis.offset >= 0 ? static_cast<double>(axis.end_of_shown()) : edge(first + count);
  }
};

/// Makes a raster of the part of an output that shows the frame, turned as the frame is stored.
/// `element(pixel, channel)` takes the pixel's index in the output.
template <class Element, class Function>
Raster<Element> raster_of(const Geometry& geometry, const ImageShape& image, int64_t channels,
                          std::vector<Element>& elements, const Function& element) {
  const ShownCells across(geometry.x, image.width), down(geometry.y, image.height);
  const bool is_x_mirrored = geometry.rotation == 90 || geometry.rotation == 180;
  const bool is_y_mirrored = geometry.rotation == 180 || geometry.rotation == 270;
  const int64_t origin = (down.first + (is_y_mirrored ? down.count - 1 : 0)) * image.width +
                         across.first + (is_x_mirrored ? across.count - 1 : 0);
  int64_t width = across.count, height = down.count;
  int64_t x_step = is_x_mirrored ? -1 : 1, y_step = is_y_mirrored ? -image.width : image.width;
  if (geometry.is_sideways()) {
    std::swap(width, height);
    std::swap(x_step, y_step);
  }
  elements.resize(width * height * channels);
  Element* next = elements.data();
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      for (int64_t channel = 0; channel < channels; ++channel)
        *next++ = element(origin + y * y_step + x * x_step, channel);
    }
  }
  const Box area = geometry.to_frame(Box{across.start, down.start, across.end, down.end});
  return {static_cast<size_t>(width), static_cast<size_t>(height), static_cast<size_t>(channels),
          elements, geometry.clipped(area)};
}

/// Maps a picture's values to levels from 0 to 255, by undoing the input's normalisation.
struct Levels {
  std::array<double, 4> scales{1, 1, 1, 1}, offsets{};

  Levels(const Preparation& preparation, const PixelValues& values) {
    if (values.holds_plain_integers) {
      offsets.fill(values.dtype == DType::int8 ? 128 : 0);
      return;
    }
    // Some models take pixels from 0 to 1, but give them from 0 to 255.
    constexpr double most_normalised = 16;
    if (preparation.deviation[0] > most_normalised &&
        !values.lie_within(-most_normalised, most_normalised))
      return;
    for (size_t channel = 0; channel < scales.size(); ++channel) {
      const size_t own = std::min(channel, preparation.mean.size() - 1);
      scales[channel] = preparation.deviation[own];
      offsets[channel] = preparation.mean[own];
    }
  }

  double of(const PixelValues& values, int64_t pixel, int64_t channel) const {
    return values.at(pixel, channel) * scales[channel] + offsets[channel];
  }

  /// Whether the values stay near the range of pixels, as logits don't.
  bool suit(const PixelValues& values) const {
    constexpr double overshoot = 32;
    for (int64_t pixel = 0; pixel < values.shape.width * values.shape.height; ++pixel) {
      for (int64_t channel = 0; channel < values.shape.channels; ++channel) {
        const double level = of(values, pixel, channel);
        if (!(level >= -overshoot && level <= 255 + overshoot)) return false;
      }
    }
    return true;
  }
};

/// A segmentation is never larger than its input. At the same size, three channels may be either.
bool is_picture(const Reading& reading, const PixelValues& values) {
  const ImageShape &image = values.shape, &input = reading.input;
  if (image.channels == 2 || image.channels > 4) return false;
  if (reading.task) return reading.task == Task::picture;
  if (reading.names.labels() || (values.holds_plain_integers && size_of(values.dtype) > 1))
    return false;
  if (image.height > input.height && image.width > input.width) return true;
  return image.channels == 3 && image.height == input.height && image.width == input.width &&
         !values.are_probabilities() && Levels(*reading.preparation, values).suit(values);
}

}  // namespace

void RasterReader::list_segments(const ClassNames::Names& names, size_t classes, Results& results) {
  classes_.clear();
  classes_.reserve(classes);
  counts_.assign(classes, 0);
  for (const uint32_t id : class_ids_) ++counts_[id];
  for (size_t id = 0; id < classes; ++id) {
    const double share = static_cast<double>(counts_[id]) / static_cast<double>(class_ids_.size());
    if (share > 0) classes_.push_back({id, ClassNames::name(names, id), share});
  }
  std::ranges::sort(classes_, {}, [](const Class& it) { return std::pair(-it.score, it.id); });
  results.task = Task::segments;
  results.classes = classes_;
}

bool RasterReader::read_class_ids(const Reading& reading, const PixelValues& values,
                                  Results& results) {
  const ClassNames::Names& names = reading.names.by_number();
  const size_t limit = reading.names.labels() ? names.size() : max_segment_classes;
  if (!values.lie_within(0, static_cast<double>(limit) - 1)) return false;
  results.segments = raster_of(
      reading.geometry, values.shape, 1, class_ids_,
      [&](int64_t pixel, int64_t /*channel*/) { return static_cast<uint32_t>(values.at(pixel)); });
  // There is room for any ordinary number of classes, so that no later frame needs more.
  constexpr size_t usual_classes = 1024;
  list_segments(names,
                std::max({size_t{std::ranges::max(class_ids_)} + 1, names.size(), usual_classes}),
                results);
  return true;
}

/// One channel holds the probability of the foreground, or else its logit.
bool RasterReader::read_foreground(const Reading& reading, const PixelValues& values,
                                   Results& results) {
  const std::optional<Labels>& labels = reading.names.labels();
  const ClassNames::Names* given = reading.names.for_classes(labels && labels->size() == 1 ? 1 : 2);
  if (given == nullptr) return false;
  constexpr double rounding = 0.01;
  const bool are_logits = !values.lie_within(-rounding, 1 + rounding);
  // Large values with none below 0 are more likely depths or brightnesses.
  if (are_logits && !labels && !reading.task && values.lie_within(-rounding, INFINITY))
    return false;
  foreground_names_.resize(2);
  foreground_names_[0] = given->size() == 2 ? std::string_view(given->front()) : "background";
  foreground_names_[1] = given->empty() ? "foreground" : std::string_view(given->back());
  const double least =
      are_logits ? std::log(results.threshold / (1 - results.threshold)) : results.threshold;
  results.segments = raster_of(
      reading.geometry, values.shape, 1, class_ids_,
      [&](int64_t pixel, int64_t /*channel*/) { return values.at(pixel) >= least ? 1U : 0U; });
  reading.note_assumed("a mask of the foreground", has_given_notice_);
  list_segments(foreground_names_, 2, results);
  return true;
}

bool RasterReader::read_class_scores(const Reading& reading, const PixelValues& values,
                                     Results& results) {
  const ClassNames::Names* names = reading.names.for_classes(values.shape.channels);
  if (names == nullptr) return false;
  const bool is_stated = reading.task || reading.names.labels();
  if (!is_stated && (values.shape.width < reading.input.width / max_segment_stride ||
                     (values.shape.channels == 3 && !values.are_probabilities()))) {
    return false;
  }
  results.segments =
      raster_of(reading.geometry, values.shape, 1, class_ids_,
                [&](int64_t pixel, int64_t /*channel*/) { return values.best_channel(pixel); });
  reading.note_assumed("a score for each class at each pixel", has_given_notice_);
  list_segments(*names, values.shape.channels, results);
  return true;
}

void RasterReader::read_picture(const Reading& reading, const PixelValues& values,
                                Results& results) {
  const Levels levels(*reading.preparation, values);
  const bool is_bgr = reading.preparation->bgr && values.shape.channels >= 3;
  results.picture =
      raster_of(reading.geometry, values.shape, values.shape.channels, pixels_,
                [&](int64_t pixel, int64_t channel) {
                  const double level =
                      levels.of(values, pixel, is_bgr && channel < 3 ? 2 - channel : channel);
                  return static_cast<uint8_t>(level > 0 ? std::rint(std::min(level, 255.0)) : 0);
                });
  reading.note_assumed("a picture, in the range of the input's pixels", has_given_notice_);
  results.task = Task::picture;
}

bool RasterReader::read(const Reading& reading, Results& results) {
  const bool is_stated = reading.task || reading.names.labels();
  const auto image_of = [&](const Tensor& tensor) {
    return matching_image(reading.input, tensor.shape());
  };
  // Beside outputs of other kinds, a map is more likely a part of some detector's result.
  const bool may_infer =
      reading.options.infer_task && std::ranges::all_of(reading.tensors, [&](const Tensor& it) {
        return image_of(it).has_value();
      });
  for (size_t index = 0; index < reading.tensors.size(); ++index) {
    const Reals output = reading.output(index);
    const std::optional<ImageShape> image = image_of(reading.tensors[index]);
    if (!image) continue;
    const bool has_class_ids = image->channels == 1 && output.holds_plain_integers();
    // An 8-bit output could just as well be a grey picture.
    const bool is_clear = has_class_ids && size_of(output.dtype()) > 1;
    if (!is_clear && !is_stated && !may_infer) continue;
    const PixelValues values(output, *image, floats_);
    if (is_picture(reading, values)) {
      read_picture(reading, values, results);
      return true;
    }
    if (reading.task == Task::picture) continue;
    if (has_class_ids          ? read_class_ids(reading, values, results)
        : image->channels == 1 ? read_foreground(reading, values, results)
                               : read_class_scores(reading, values, results)) {
      return true;
    }
  }
  return false;
}

}  // namespace falconet::vision
