#pragma once

// Feeds picture files to a model's input, through the vision library.

#include <string>
#include <string_view>

#include "falconet/vision.hpp"
#include "files/image.hpp"
#include "options.hpp"

namespace falconet::cli {

struct PreparedImage {
  Tensor tensor;
  /// The picture as it was decoded, after its EXIF rotation. Results are given in its pixels.
  vision::FrameLayout layout;
};

class ImagePreprocessor : public vision::Preprocessor {
 public:
  /// Throws an error that names `path` if the input can't take an image. What the options leave
  /// unsaid comes from the metadata of `model`, if that is given.
  ImagePreprocessor(const std::string& path, const TensorInfo& input, const Options& options,
                    const Model* model = nullptr);

  /// Decodes an image file's `bytes`, and prepares the picture. `path` names it in messages.
  PreparedImage read(std::string_view bytes, const std::string& path) const;

  PreparedImage prepare(const Image& image) const;
};

}  // namespace falconet::cli
