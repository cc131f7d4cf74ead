#pragma once

#include <map>
#include <span>

#include "image_input.hpp"
#include "train/data.hpp"

namespace falconet::cli {

/// A shape with a letter for each axis, such as "HWC". An axis that it lacks counts as having the
/// extent 1.
struct ImageLayout {
  std::string_view axes;
  Shape shape;

  bool has(char axis) const { return axes.find(axis) != std::string_view::npos; }
  int64_t extent(char axis) const { return has(axis) ? shape[axes.find(axis)] : 1; }
  /// The distance in elements between neighbours along the axis, or 0 if there is no such axis.
  size_t stride(char axis) const;
};

/// Loads one of a model's inputs from the data, a batch at a time.
///
/// Image files and arrays of uint8 count as pixels, and are preprocessed as `run` preprocesses an
/// image. Other arrays hold the input's values themselves.
class InputLoader {
 public:
  /// `array` has no storage if the samples are image files. `samples` must outlive the loader.
  InputLoader(const Samples& samples, Tensor array, TensorInfo input, const Options& options,
              const Model& model);

  Tensor load(std::span<const size_t> indices) const;

  /// The metadata "mean" and "std", with which `run` will preprocess images for the exported model
  /// in the same way. Empty unless the input takes pixels.
  std::map<std::string, std::string> normalisation() const;

 private:
  void expect_pixel_array(const Options& options, const Model& model);
  void expect_number_array();
  [[noreturn]] void fail_to_fit() const;
  Tensor picture(size_t index) const;
  Tensor pictures(std::span<const size_t> indices) const;

  const Samples& samples_;
  Tensor array_;
  TensorInfo input_;
  size_t threads_;
  std::optional<ImagePreprocessor> preprocessor_;
  /// How one sample's pixels lie in `array_`.
  ImageLayout stored_layout_;
  /// The shape that a sample is given. Empty where each picture brings its own.
  Shape sample_shape_;
};

/// The shape without its first axis.
Shape sample_shape(const Shape& shape);

/// The number of elements in a shape, or -1 if it has an open dimension or the count overflows.
int64_t element_count(const Shape& shape);

/// Gathers the samples with these indices into a batch, in which each has the shape `sample`.
Tensor rows_of(const Tensor& array, std::span<const size_t> indices, Shape sample);

}  // namespace falconet::cli
