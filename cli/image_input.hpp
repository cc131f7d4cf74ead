#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "falconet/model.hpp"
#include "files/image.hpp"
#include "options.hpp"

namespace falconet::cli {

/// A shape whose axes are known by letter, as in "NHWC". An axis that it lacks has the extent 1.
struct ImageLayout {
  std::string_view axes;
  Shape shape;

  bool has(char axis) const { return axes.find(axis) != std::string_view::npos; }
  int64_t extent(char axis) const { return has(axis) ? shape[axes.find(axis)] : 1; }
  size_t stride(char axis) const;

  void close(char axis, int64_t value) {
    if (extent(axis) < 0) shape[axes.find(axis)] = value;
  }
};

/// Empty if the input doesn't suit images.
std::optional<ImageLayout> image_layout(const TensorInfo& input);

/// An upright picture's size, and the shape that it was stretched to.
struct Framing {
  size_t width = 0;
  size_t height = 0;
  ImageLayout fed;
};

struct FedImage {
  Tensor tensor;
  Framing framing;
};

/// Turns pictures into what one of a model's inputs takes.
class ImageInput {
 public:
  /// Throws, naming `path`, unless the input suits images. Without --mean and --std, those in the
  /// metadata of `model` apply.
  ImageInput(const std::string& path, const TensorInfo& input, const Options& options,
             const Model* model = nullptr);

  /// Decodes an image file's `bytes`, and resizes, lays out and scales the picture. An open height
  /// or width is the picture's own, and every item of a batch gets the picture.
  FedImage read(std::string_view bytes, const std::string& path) const;

  /// The same for a decoded picture, which has `channels()` channels.
  FedImage prepare(Image image) const;
  size_t channels() const { return layout_.extent('C'); }

  /// The mean and deviation that turn pixels into the numbers that the input's elements stand for.
  /// `input` is the constructor's.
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

/// Reads one picture with an ImageInput that goes by the options alone.
Tensor image_input(std::string_view bytes, const std::string& path, const TensorInfo& input,
                   const Options& options);

}  // namespace falconet::cli
