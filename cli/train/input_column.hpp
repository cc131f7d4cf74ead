#pragma once

#include <map>
#include <span>

#include "image_input.hpp"
#include "train/data.hpp"

namespace falconet::cli {

/// Makes one of a model's inputs from the data, a batch at a time.
///
/// Image files, and arrays of uint8, are pixels, and are prepared as `run` prepares an image. Other
/// arrays are the input's own numbers.
class InputColumn {
 public:
  /// `array` is absent if the samples are files. `samples` has to outlive this.
  InputColumn(const Samples& samples, Tensor array, TensorInfo input, const Options& options,
              const Model& model);

  Tensor load(std::span<const size_t> indices) const;

  /// "mean" and "std", with which `run` feeds the exported model alike. Empty but for pixels.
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
  std::optional<ImageInput> images_;
  /// How one sample's pixels lie in `array_`.
  ImageLayout stored_;
  /// The shape that a sample is given. Empty where each picture brings its own.
  Shape sample_;
};

/// The shape without its first axis.
Shape sample_shape(const Shape& shape);

/// The elements in a shape with no open extent, or -1.
int64_t count_of(const Shape& shape);

/// The samples with these indices, in that order, each in the shape `sample`.
Tensor rows_of(const Tensor& array, std::span<const size_t> indices, Shape sample);

}  // namespace falconet::cli
