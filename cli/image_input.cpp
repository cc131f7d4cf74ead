#include "image_input.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "elements.hpp"
#include "files/image.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

/// The axes that an image input may have, likeliest first: batch, height, width and channels.
constexpr std::array<std::string_view, 6> layouts = {"NHWC", "NCHW", "HWC", "CHW", "NHW", "HW"};

/// RGB, grey and RGBA, likeliest first, so that [1, 3, 32, 1] is a column of RGB pixels.
constexpr std::array<int64_t, 3> channel_counts = {3, 1, 4};

/// A shape whose axes are known by letter. An axis that it lacks has the extent 1.
struct Layout {
  std::string_view axes;
  Shape shape;

  bool has(char axis) const { return axes.find(axis) != std::string_view::npos; }
  int64_t extent(char axis) const { return has(axis) ? shape[axes.find(axis)] : 1; }

  void close(char axis, int64_t value) {
    if (extent(axis) < 0) shape[axes.find(axis)] = value;
  }

  size_t stride(char axis) const {
    if (!has(axis)) return 0;
    size_t product = 1;
    for (size_t i = axes.find(axis) + 1; i < shape.size(); ++i) product *= shape[i];
    return product;
  }
};

Layout layout_of(const TensorInfo& input, const std::string& path) {
  for (const int64_t channels : channel_counts) {
    for (const std::string_view axes : layouts) {
      if (!input.shape || input.shape->size() != axes.size()) continue;
      const Layout layout{axes, *input.shape};
      // [1, 784] and [?, 784] are batches of vectors, which a picture would be squashed into.
      const bool is_vector = !layout.has('C') && layout.extent('H') <= 1;
      if (layout.extent('C') == channels && !is_vector) return layout;
    }
  }
  fail(path, " is an image, but input '", input.name, "' is ", describe(input),
       ": an image needs a height, a width and 1, 3 or 4 channels, first or last. "
       "Fix open dimensions with --shape, or give a .npy file");
}

/// One number for each channel.
std::vector<double> per_channel(const std::vector<double>& given, double otherwise, size_t channels,
                                std::string_view flag) {
  if (given.size() > 1 && given.size() != channels) {
    fail(flag, " has ", given.size(), " numbers, but the input has ", counted(channels, "channel"),
         ": give one number, or one for each channel");
  }
  for (const double number : given) {
    if (!std::isfinite(number)) fail(flag, " needs finite numbers, but got ", number);
  }
  std::vector<double> numbers = given;
  numbers.resize(channels, given.empty() ? otherwise : given[0]);
  return numbers;
}

/// An element is (pixel - mean) / deviation, and is then quantised if there is a `quantisation`.
struct Normalisation {
  std::vector<double> mean;
  std::vector<double> deviation;
  std::optional<Quantisation> quantisation;
};

Normalisation normalisation_of(const TensorInfo& input, size_t channels, const Options& options) {
  const bool is_default = options.mean.empty() && options.deviation.empty();
  const bool is_byte = input.dtype == DType::int8 || input.dtype == DType::uint8;
  const bool is_real = is_floating(input.dtype) || (input.quantisation && !is_byte);
  const double mean = is_default && input.dtype == DType::int8 ? 128 : 0;
  Normalisation result{
      per_channel(options.mean, mean, channels, "--mean"),
      per_channel(options.deviation, is_default && is_real ? 255 : 1, channels, "--std"),
      is_default && is_byte ? std::nullopt : input.quantisation};
  if (std::ranges::count(result.deviation, 0.0) > 0)
    fail("--std can't be 0: it divides the pixels");
  if (std::abs(result.deviation[0]) < 1) {
    notice(
        "--mean and --std apply to pixels from 0 to 255; if yours are for 0 to 1, multiply them by "
        "255");
  }
  return result;
}

}  // namespace

Tensor image_input(std::string_view bytes, const std::string& path, const TensorInfo& input,
                   const Options& options) {
  Layout layout = layout_of(input, path);
  const auto channels = static_cast<size_t>(layout.extent('C'));
  const auto [mean, deviation, quantisation] = normalisation_of(input, channels, options);
  Image image = decode_image(bytes, path, channels);
  layout.close('N', 1);
  layout.close('H', static_cast<int64_t>(image.height));
  layout.close('W', static_cast<int64_t>(image.width));
  Tensor tensor(input.dtype, layout.shape);
  if (tensor.size() == 0) return tensor;
  image = resized(std::move(image), layout.extent('W'), layout.extent('H'));

  std::vector<float> values(tensor.size());
  const size_t row = layout.stride('H'), column = layout.stride('W'), plane = layout.stride('C');
  const uint8_t* pixel = image.pixels.data();
  for (size_t y = 0; y < image.height; ++y) {
    for (size_t x = 0; x < image.width; ++x) {
      for (size_t c = 0; c < channels; ++c) {
        values[y * row + x * column + c * plane] =
            static_cast<float>((*pixel++ - mean[c]) / deviation[c]);
      }
    }
  }
  const size_t item = image.pixels.size();
  for (size_t i = item; i < values.size(); ++i) values[i] = values[i - item];
  assign(tensor, values, quantisation);
  return tensor;
}

}  // namespace falconet::cli
