#pragma once

// Image preprocessing: resizing, layout and normalisation of a picture for a model's input.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "falconet/model.hpp"
#include "files/image.hpp"
#include "options.hpp"

namespace falconet::cli {

/// A shape with a letter for each axis, such as "NHWC". An axis that it lacks counts as having the
/// extent 1.
struct ImageLayout {
  std::string_view axes;
  Shape shape;

  bool has(char axis) const { return axes.find(axis) != std::string_view::npos; }
  int64_t extent(char axis) const { return has(axis) ? shape[axes.find(axis)] : 1; }
  /// The distance in elements between neighbours along the axis, or 0 if there is no such axis.
  size_t stride(char axis) const;

  void fix_if_open(char axis, int64_t value) {
    if (extent(axis) < 0) shape[axes.find(axis)] = value;
  }
};

/// Guesses an input's layout from its shape. Returns nothing if the shape can't be an image's.
std::optional<ImageLayout> image_layout(const TensorInfo& input);

/// A picture's own size after EXIF rotation, and the shape of the tensor that it was resized to.
/// Results use it to map boxes and masks back onto the picture.
struct ImageGeometry {
  size_t width = 0;
  size_t height = 0;
  ImageLayout input_layout;
};

struct PreparedImage {
  Tensor tensor;
  ImageGeometry geometry;
};

/// Converts pictures into tensors for one of a model's inputs.
class ImagePreprocessor {
 public:
  /// Throws an error that names `path` if the input can't take an image. Without --mean and --std,
  /// the mean and standard deviation come from the metadata of `model`, if that is given.
  ImagePreprocessor(const std::string& path, const TensorInfo& input, const Options& options,
                    const Model* model = nullptr);

  /// Decodes an image file's `bytes`, and resizes, lays out and scales the picture. An open height
  /// or width is the picture's own, and every item of a batch gets the picture.
  PreparedImage read(std::string_view bytes, const std::string& path) const;

  /// The same for a decoded picture, which has `channels()` channels.
  PreparedImage prepare(Image image) const;
  size_t channels() const { return layout_.extent('C'); }

  /// The mean and standard deviation that map pixels to the input's real values, which for a
  /// quantised input are its dequantised ones. `input` must be what the constructor was given.
  std::pair<std::vector<double>, std::vector<double>> real_normalisation(
      const TensorInfo& input) const;

 private:
  DType dtype_;
  ImageLayout layout_;
  /// An element is (pixel - mean) / deviation, and is then quantised if there is a quantisation.
  std::vector<double> mean_;
  std::vector<double> deviation_;
  std::optional<Quantisation> quantisation_;
};

/// Preprocesses one picture according to the options alone, without a model's metadata.
Tensor image_input(std::string_view bytes, const std::string& path, const TensorInfo& input,
                   const Options& options);

}  // namespace falconet::cli
