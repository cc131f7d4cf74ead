#include "train/input_loader.hpp"

#include <algorithm>
#include <cstring>
#include <future>
#include <iomanip>
#include <thread>

#include "elements.hpp"
#include "files/file.hpp"
#include "message.hpp"

namespace falconet::cli {
namespace {

bool is_channel_count(int64_t extent) { return extent == 1 || extent == 3 || extent == 4; }

/// The shape to give a sample for an input whose samples have the shape `wanted`. Returns nothing
/// unless the two match, apart from axes of extent 1, or one is the other flattened.
std::optional<Shape> shape_for_input(Shape sample, const Shape& wanted) {
  const auto allows = [](int64_t extent, int64_t given) { return extent < 0 || extent == given; };
  if (std::ranges::equal(wanted, sample, allows)) return sample;
  if (element_count(sample) != element_count(wanted)) return {};
  Shape squeezed = wanted;
  std::erase(squeezed, 1);
  std::erase(sample, 1);
  const bool fits = sample == squeezed || sample.size() == 1 || squeezed.size() == 1;
  return fits ? std::optional(wanted) : std::nullopt;
}

/// Converts one sample's stored pixels to an HWC picture with that many channels.
Image image_of(const uint8_t* elements, const ImageLayout& layout, size_t channels) {
  Image image{static_cast<size_t>(layout.extent('W')),
              static_cast<size_t>(layout.extent('H')),
              channels,
              {}};
  image.pixels.resize(image.width * image.height * channels);
  const auto stored = static_cast<size_t>(layout.extent('C'));
  const size_t step = layout.stride('W'), plane = layout.stride('C');
  if (stored == channels && step == channels) {
    std::ranges::copy_n(elements, std::ssize(image.pixels), image.pixels.begin());
    return image;
  }
  for (size_t i = 0; i < image.width * image.height; ++i) {
    const auto at = [&](size_t channel) {
      return elements[i * step + (stored > 1 ? channel * plane : 0)];
    };
    uint8_t* pixel = &image.pixels[i * channels];
    for (size_t c = 0; c < channels; ++c) pixel[c] = c < 3 || stored == 4 ? at(c) : 255;
    if (channels == 1) pixel[0] = grey_of(at(0), at(1), at(2));
  }
  return image;
}

std::string comma_separated(const std::vector<double>& numbers) {
  const bool are_alike = std::ranges::count(numbers, numbers[0]) == std::ssize(numbers);
  std::string list;
  for (const double number : std::span(numbers).first(are_alike ? 1 : numbers.size())) {
    list += concat(list.empty() ? "" : ",", std::setprecision(15), number);
  }
  return list;
}

}  // namespace

size_t ImageLayout::stride(char axis) const {
  if (!has(axis)) return 0;
  size_t product = 1;
  for (size_t i = axes.find(axis) + 1; i < shape.size(); ++i) product *= shape[i];
  return product;
}

Shape sample_shape(const Shape& shape) { return {shape.begin() + !shape.empty(), shape.end()}; }

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(count, extent, &count)) return -1;
  }
  return count;
}

Tensor rows_of(const Tensor& array, std::span<const size_t> indices, Shape sample) {
  sample.insert(sample.begin(), std::ssize(indices));
  Tensor rows(array.dtype(), std::move(sample));
  const size_t row = array.byte_size() / array.shape()[0];
  for (size_t i = 0; i < indices.size(); ++i) {
    std::memcpy(static_cast<char*>(rows.data()) + i * row,
                static_cast<const char*>(array.data()) + indices[i] * row, row);
  }
  return rows;
}

InputLoader::InputLoader(const Samples& samples, Tensor array, TensorInfo input,
                         const Options& options, const Model& model)
    : samples_(samples),
      array_(std::move(array)),
      input_(std::move(input)),
      threads_(options.threads > 0 ? options.threads : std::thread::hardware_concurrency()) {
  if (!input_.shape && array_) input_.shape = array_.shape();
  if (input_.shape && !input_.shape->empty()) input_.shape->front() = -1;
  const bool takes_pixels =
      is_floating(input_.dtype) || input_.quantisation || size_of(input_.dtype) == 1;
  if (!array_) {
    preprocessor_.emplace(samples.files.front(), input_, options, &model);
  } else if (array_.size() == 0) {
    fail_to_fit();
  } else if (array_.dtype() == DType::uint8 && takes_pixels && input_.dtype != DType::boolean) {
    expect_pixel_array(options, model);
  } else {
    expect_number_array();
  }
}

void InputLoader::expect_pixel_array(const Options& options, const Model& model) {
  const Shape given = sample_shape(array_.shape());
  const std::optional<Shape> sample = shape_for_input(given, sample_shape(*input_.shape));
  const std::string_view axes = vision::Preprocessor::axes_of(input_);
  if (!axes.starts_with('N')) {
    // An input that isn't shaped as an image is normalised as one row of grey.
    if (!sample) fail_to_fit();
    sample_shape_ = *sample;
    stored_layout_ = {"HW", {1, element_count(given)}};
    TensorInfo row = input_;
    row.shape = {-1, 1, element_count(given), 1};
    preprocessor_.emplace(samples_.source, row, options, &model);
    return;
  }
  preprocessor_.emplace(samples_.source, input_, options, &model);
  if (sample) {
    stored_layout_ = {axes.substr(1), *sample};
  } else if (given.size() == 2) {
    stored_layout_ = {"HW", given};
  } else if (given.size() == 3 && (is_channel_count(given[2]) || is_channel_count(given[0]))) {
    stored_layout_ = {is_channel_count(given[2]) ? "HWC" : "CHW", given};
  } else {
    fail_to_fit();
  }
}

void InputLoader::expect_number_array() {
  const std::optional<Shape> sample =
      shape_for_input(sample_shape(array_.shape()), sample_shape(*input_.shape));
  const bool would_round =
      is_floating(array_.dtype()) && !is_floating(input_.dtype) && !input_.quantisation;
  if (!sample || would_round) fail_to_fit();
  sample_shape_ = *sample;
}

void InputLoader::fail_to_fit() const {
  fail(samples_.source, " has samples of ", name_of(array_.dtype()), " ",
       describe(sample_shape(array_.shape())), ", but input '", input_.name, "' is ",
       describe(input_));
}

Tensor InputLoader::picture(size_t index) const {
  if (!array_)
    return preprocessor_->read(read_file(samples_.files[index]), samples_.files[index]).tensor;
  const uint8_t* elements = &array_.values<uint8_t>()[index * element_count(stored_layout_.shape)];
  return preprocessor_->prepare(image_of(elements, stored_layout_, preprocessor_->channels()))
      .tensor;
}

Tensor InputLoader::pictures(std::span<const size_t> indices) const {
  const Tensor first = picture(indices[0]);
  Shape shape = sample_shape_.empty() ? sample_shape(first.shape()) : sample_shape_;
  shape.insert(shape.begin(), std::ssize(indices));
  Tensor batch(first.dtype(), shape);
  // Decoding and resizing can take longer than a step does. Copying isn't worth a thread.
  const bool is_slow =
      !array_ || first.size() > static_cast<size_t>(element_count(stored_layout_.shape));
  const size_t workers = is_slow ? std::clamp<size_t>(threads_, 1, indices.size()) : 1;
  const auto fill = [&](size_t start) {
    for (size_t i = start; i < indices.size(); i += workers) {
      const Tensor one = i == 0 ? first : picture(indices[i]);
      if (one.shape() != first.shape()) {
        fail(samples_.files.at(indices[i]), " and ", samples_.files.at(indices[0]),
             " differ in size, and the model takes any: choose one with --shape");
      }
      std::memcpy(static_cast<char*>(batch.data()) + i * one.byte_size(), one.data(),
                  one.byte_size());
    }
  };
  std::vector<std::future<void>> others;
  for (size_t i = 1; i < workers; ++i) others.push_back(std::async(std::launch::async, fill, i));
  fill(0);
  for (std::future<void>& other : others) other.get();
  return batch;
}

Tensor InputLoader::load(std::span<const size_t> indices) const {
  if (preprocessor_) return pictures(indices);
  Tensor rows = rows_of(array_, indices, sample_shape_);
  if (rows.dtype() == input_.dtype) return rows;
  Tensor converted(input_.dtype, rows.shape());
  assign(converted, real_values(rows, {}), input_.quantisation);
  return converted;
}

std::map<std::string, std::string> InputLoader::normalisation() const {
  if (!preprocessor_) return {};
  return {{"mean", comma_separated(preprocessor_->mean())},
          {"std", comma_separated(preprocessor_->deviation())}};
}

}  // namespace falconet::cli
