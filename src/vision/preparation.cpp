// Chooses how frames are prepared: by the options, or else the model's metadata, or else the custom
// of its kind of detector, or else the defaults. The last two come with a notice.

#include <algorithm>
#include <cmath>

#include "base/dtype.hpp"
#include "vision/heads.hpp"
#include "vision/preprocessor.hpp"

namespace falconet::vision {
namespace {

/// The grey with which ultralytics pads.
constexpr int yolo_fill = 114;

/// Fills in what a detector's own library does, where the description is silent. Returns that in
/// words, or an empty string if it adds nothing.
std::string add_customs(Head head, const TensorInfo& input, Description& description) {
  const bool has_fit = description.fit || description.is_from_ultralytics;
  const bool has_scaling = !description.mean.empty() || !description.deviation.empty();
  if (head == Head::ssd || head == Head::lists) return {};
  const bool is_stretched = head == Head::detr || head == Head::rtdetr;
  if (!description.fit) description.fit = is_stretched ? Fit::stretch : Fit::letterbox;
  if (!description.filter)
    description.filter = head == Head::detr ? Filter::bilinear : Filter::linear;
  if (!has_scaling && head == Head::detr) {
    description.mean = {0.485 * 255, 0.456 * 255, 0.406 * 255};
    description.deviation = {0.229 * 255, 0.224 * 255, 0.225 * 255};
  } else if (!has_scaling && !is_8_bit(input.dtype)) {
    description.deviation = {head == Head::movenet ? 1.0 : 255.0};
  }
  if (has_fit && has_scaling) return {};
  return text("a {}, and {}", to_name(*description.fit),
              has_scaling                                      ? "the model's own mean and std"
              : head == Head::detr                             ? "ImageNet's mean and std"
              : head == Head::movenet || is_8_bit(input.dtype) ? "pixels from 0 to 255"
                                                               : "pixels from 0 to 1");
}

/// The model's head, as far as its metadata and its declared shapes tell.
std::optional<Head> declared_head(const Model& model, const ImageShape& image,
                                  const Options& options, const Description& description) {
  if (options.head) return options.head;
  const std::optional<Labels>& labels = options.labels ? options.labels : description.labels;
  const auto layout = recognise_head({options, description, labels, image, model.outputs()}).layout;
  if (layout) return layout->head;
  // With open dimensions the outputs tell nothing, and all but RT-DETR are prepared alike.
  if (description.is_from_ultralytics && description.task != Task::classes)
    return description.head.value_or(Head::yolov8);
  return description.head;
}

/// Expands `given` to a number for each channel. `name` is the option's or the metadata's.
std::vector<double> per_channel(std::vector<double> given, double otherwise, size_t channels,
                                std::string_view name) {
  if (given.size() > 1 && given.size() != channels) {
    refuse("{} has {} numbers, but the input has {}: give one number, or one for each channel",
           name, given.size(), counted(channels, "channel"));
  }
  for (const double number : given) {
    if (!std::isfinite(number)) refuse("{} needs finite numbers, but got {}", name, number);
  }
  given.resize(channels, given.empty() ? otherwise : double{given[0]});
  return given;
}

Tensor tabulate_levels(const Preparation& it, const std::optional<Quantisation>& quantisation) {
  std::vector<double> values;
  for (size_t channel = 0; channel < it.mean.size(); ++channel) {
    for (int level = 0; level < 256; ++level)
      values.push_back(static_cast<float>((level - it.mean[channel]) / it.deviation[channel]));
  }
  // Normalised pixels often lie very near a tie, which a division in float32 would land on.
  return quantise(Tensor::view(values.data(), {it.image.channels, 256}), it.input.dtype,
                  quantisation);
}

void choose_scaling(Preparation& it, const Options& options, const Description& description,
                    const Log& log) {
  const TensorInfo& input = it.input;
  const bool is_given = !options.mean.empty() || !options.deviation.empty();
  // Plain integers can't hold a normalised pixel.
  const bool is_described = !is_given && (is_float(input.dtype) || input.quantisation);
  const std::vector<double>& mean = is_described ? description.mean : options.mean;
  const std::vector<double>& deviation = is_described ? description.deviation : options.deviation;
  const auto name = [&](std::string_view key) {
    return is_given ? option_name(options, key) : text("the model's {}", key);
  };
  const bool is_default = mean.empty() && deviation.empty();
  const bool is_real = is_float(input.dtype) || (input.quantisation && !is_8_bit(input.dtype));
  const auto channels = static_cast<size_t>(it.image.channels);
  it.mean =
      per_channel(mean, is_default && input.dtype == DType::int8 ? 128 : 0, channels, name("mean"));
  it.deviation = per_channel(deviation, is_default && is_real ? 255 : 1, channels, name("std"));
  if (std::ranges::count(it.deviation, 0.0) > 0)
    refuse("{} can't be 0: it divides the pixels", name("std"));
  if (std::abs(it.deviation[0]) < 1) {
    log(text(
        "{} and {} apply to pixels from 0 to 255; if these are for 0 to 1, multiply them by 255",
        name("mean"), name("std")));
  }
  if (is_default && is_real) {
    log(text("assuming that input '{}' takes pixels from 0 to 1; {} and {} set another range",
             input.name, option_name(options, "mean"), option_name(options, "std")));
  }
  const bool takes_raw_pixels = is_default && is_8_bit(input.dtype);
  it.levels = tabulate_levels(it, takes_raw_pixels ? std::nullopt : input.quantisation);
  if (!takes_raw_pixels || !input.quantisation) return;
  for (double& number : it.mean) number += input.quantisation->zero_points[0];
  for (double& number : it.deviation) number /= input.quantisation->scales[0];
}

void choose_sizing(Preparation& it, const Options& options, const Description& description) {
  it.sizing = description.sizing;
  if (options.width == 0 && options.height == 0) return;
  const auto set = [&](std::string_view name, size_t given, int64_t fixed, int64_t& size) {
    if (given > INT32_MAX || (given > 0 && fixed >= 0 && static_cast<int64_t>(given) != fixed)) {
      refuse("{} is {}, but input '{}' is {}", option_name(options, name), given, it.input.name,
             declared_type(it.input));
    }
    size = static_cast<int64_t>(given);
  };
  set("width", options.width, it.image.width, it.sizing.width);
  set("height", options.height, it.image.height, it.sizing.height);
  it.sizing.stride = it.sizing.shortest_edge = 0;
}

ImageShape image_shape_of(const TensorInfo& input) {
  const std::optional<ImageShape> image = ImageShape::of(input);
  if (!image) {
    refuse(
        "input '{}' is {}, but an image needs a height, a width and 1, 3 or 4 channels, first or "
        "last",
        input.name, declared_type(input));
  }
  if (input.quantisation && input.quantisation->scales.size() != 1) {
    unsupported("input '{}' has a scale for each channel, but an image may have only one",
                input.name);
  }
  return *image;
}

}  // namespace

Preparation choose_preparation(const TensorInfo& input, const Options& options, const Model* model,
                               const Log& log) {
  Preparation it{.input = input, .image = image_shape_of(input)};
  Description description = model != nullptr ? describe(*model, options.folder) : Description();
  std::ranges::for_each(description.faults, log);
  const std::optional<Head> head =
      model != nullptr ? declared_head(*model, it.image, options, description) : options.head;
  const std::string customs = head ? add_customs(*head, input, description) : "";
  const bool is_scaling_given = !options.mean.empty() || !options.deviation.empty();
  if (!customs.empty() && !(options.fit && is_scaling_given)) {
    log(text("assuming what is usual for {}: {}, unless {}, {} or {} say otherwise", to_name(*head),
             customs, option_name(options, "fit"), option_name(options, "mean"),
             option_name(options, "std")));
  }
  const int fill = options.fill.value_or(head == Head::movenet ? 0 : yolo_fill);
  if (fill < 0 || fill > 255)
    refuse("{} is {}, but must be 0 to 255", option_name(options, "fill"), fill);
  it.fill = static_cast<uint8_t>(fill);
  it.fit = options.fit.value_or(description.fit.value_or(Fit::stretch));
  it.filter = options.filter.value_or(description.filter.value_or(Filter::bicubic));
  it.bgr = (options.bgr || description.bgr) && it.image.channels >= 3;
  if (!options.fit && !description.fit && head != Head::ssd) {
    it.stretch_notice =
        text("assuming that input '{}' takes a stretched picture; {} can keep its shape",
             input.name, option_name(options, "fit"));
  }
  choose_sizing(it, options, description);
  choose_scaling(it, options, description, log);
  return it;
}

const TensorInfo* find_image_input(const Model& model, const Options& options) {
  if (!options.input.empty()) return &model.inputs()[model.input_index(options.input)];
  // A mask of [batch, height, width] could pass for a grey image, so inputs with channels come
  // first.
  for (const bool needs_channels : {true, false}) {
    std::vector<const TensorInfo*> found;
    for (const TensorInfo& input : model.inputs()) {
      const std::optional<ImageShape> image = ImageShape::of(input);
      if (!image || options.session.state.contains(input.name)) continue;
      if (!needs_channels || image->axes.find('C') != image->axes.npos) found.push_back(&input);
    }
    if (!found.empty()) return found.size() == 1 ? found[0] : nullptr;
  }
  return model.inputs().size() == 1 ? model.inputs().data() : nullptr;
}

}  // namespace falconet::vision
