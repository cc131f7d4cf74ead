#include "image_input.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "elements.hpp"
#include "files/image.hpp"
#include "message.hpp"
#include "metadata.hpp"

namespace falconet::cli {
namespace {

/// The axes that an image input may have, likeliest first: batch, height, width and channels.
constexpr std::array<std::string_view, 6> layouts = {"NHWC", "NCHW", "HWC", "CHW", "NHW", "HW"};

/// The channel counts of RGB, grey and RGBA, in the order in which they are tried. RGB comes first,
/// so [1, 3, 32, 1] is read as NCHW.
constexpr std::array<int64_t, 3> channel_counts = {3, 1, 4};

ImageLayout layout_of(const TensorInfo& input, const std::string& path) {
  if (const std::optional<ImageLayout> layout = image_layout(input)) return *layout;
  fail(path, " is an image, but input '", input.name, "' is ", describe(input),
       ": an image needs a height, a width and 1, 3 or 4 channels, first or last. "
       "Fix open dimensions with --shape, or give a .npy file");
}

/// Expands the numbers of --mean or --std to one for each channel. `otherwise` is the default.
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

/// Fills in the mean and standard deviation from the model's metadata. The metadata is ignored if
/// the user gave either --mean or --std, or if the input is a plain integer type, which can't hold
/// a normalised pixel.
Options with_metadata_normalisation(Options options, const Model& model, const TensorInfo& input) {
  if (!options.mean.empty() || !options.deviation.empty()) return options;
  if (!is_floating(input.dtype) && !input.quantisation) return options;
  options.mean = metadata_numbers(model, "mean");
  options.deviation = metadata_numbers(model, "std");
  return options;
}

}  // namespace

std::optional<ImageLayout> image_layout(const TensorInfo& input) {
  for (const int64_t channels : channel_counts) {
    for (const std::string_view axes : layouts) {
      if (!input.shape || input.shape->size() != axes.size()) continue;
      const ImageLayout layout{axes, *input.shape};
      // [1, 784] and [?, 784] are batches of vectors, which a picture would be squashed into.
      const bool is_vector = !layout.has('C') && layout.extent('H') <= 1;
      if (layout.extent('C') == channels && !is_vector) return layout;
    }
  }
  return {};
}

size_t ImageLayout::stride(char axis) const {
  if (!has(axis)) return 0;
  size_t product = 1;
  for (size_t i = axes.find(axis) + 1; i < shape.size(); ++i) product *= shape[i];
  return product;
}

ImagePreprocessor::ImagePreprocessor(const std::string& path, const TensorInfo& input,
                                     const Options& options, const Model* model)
    : dtype_(input.dtype), layout_(layout_of(input, path)) {
  const Options chosen =
      model != nullptr ? with_metadata_normalisation(options, *model, input) : options;
  const bool is_given = !options.mean.empty() || !options.deviation.empty();
  const std::string_view origin = is_given ? "--" : "the model's ";
  const bool is_default = chosen.mean.empty() && chosen.deviation.empty();
  const bool is_8_bit = dtype_ == DType::int8 || dtype_ == DType::uint8;
  const bool is_real = is_floating(dtype_) || (input.quantisation && !is_8_bit);
  const auto channels = static_cast<size_t>(layout_.extent('C'));
  mean_ = per_channel(chosen.mean, is_default && dtype_ == DType::int8 ? 128 : 0, channels,
                      concat(origin, "mean"));
  deviation_ = per_channel(chosen.deviation, is_default && is_real ? 255 : 1, channels,
                           concat(origin, "std"));
  if (!is_default || !is_8_bit) quantisation_ = input.quantisation;
  if (std::ranges::count(deviation_, 0.0) > 0)
    fail(origin, "std can't be 0: it divides the pixels");
  if (std::abs(deviation_[0]) < 1) {
    notice(concat(origin, "mean and ", origin,
                  "std apply to pixels from 0 to 255; if these are for 0 to 1, multiply them by "
                  "255"));
  }
}

PreparedImage ImagePreprocessor::read(std::string_view bytes, const std::string& path) const {
  return prepare(decode_image(bytes, path, channels()));
}

PreparedImage ImagePreprocessor::prepare(Image image) const {
  ImageLayout layout = layout_;
  const size_t channels = image.channels;
  layout.fix_if_open('N', 1);
  layout.fix_if_open('H', static_cast<int64_t>(image.height));
  layout.fix_if_open('W', static_cast<int64_t>(image.width));
  PreparedImage prepared{Tensor(dtype_, layout.shape), {image.width, image.height, layout}};
  if (prepared.tensor.size() == 0) return prepared;
  image = resized(std::move(image), layout.extent('W'), layout.extent('H'));

  std::vector<float> values(prepared.tensor.size());
  const size_t row = layout.stride('H'), column = layout.stride('W'), plane = layout.stride('C');
  const uint8_t* pixel = image.pixels.data();
  for (size_t y = 0; y < image.height; ++y) {
    for (size_t x = 0; x < image.width; ++x) {
      for (size_t c = 0; c < channels; ++c) {
        values[y * row + x * column + c * plane] =
            static_cast<float>((*pixel++ - mean_[c]) / deviation_[c]);
      }
    }
  }
  const size_t item = image.pixels.size();
  for (size_t i = item; i < values.size(); ++i) values[i] = values[i - item];
  assign(prepared.tensor, values, quantisation_);
  return prepared;
}

std::pair<std::vector<double>, std::vector<double>> ImagePreprocessor::real_normalisation(
    const TensorInfo& input) const {
  std::pair result(mean_, deviation_);
  if (quantisation_ || !input.quantisation) return result;
  // The pixels are fed as the input's raw integers, so its own quantisation is part of the mapping.
  for (double& mean : result.first) mean += input.quantisation->zero_points[0];
  for (double& deviation : result.second) deviation /= input.quantisation->scales[0];
  return result;
}

Tensor image_input(std::string_view bytes, const std::string& path, const TensorInfo& input,
                   const Options& options) {
  return ImagePreprocessor(path, input, options).read(bytes, path).tensor;
}

}  // namespace falconet::cli
